"""Holds the commands that set up AWS: `enroll`, `unenroll` and `hooks`."""
