"""Holds the commands that change nothing: `doctor` and `explain`."""
