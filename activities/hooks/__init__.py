"""Which hooks and instances are ours, and the making, changing and removing of hooks."""
