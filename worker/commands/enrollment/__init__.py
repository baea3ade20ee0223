"""The commands that set up AWS: `enroll`, `unenroll` and `hooks`."""
