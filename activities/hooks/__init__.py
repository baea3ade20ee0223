"""Decides which hooks and instances are ours, and creates, changes and removes hooks."""
