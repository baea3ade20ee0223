"""The commands that only look: `doctor` and `explain`."""
