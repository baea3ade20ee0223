"""What `enroll`, `unenroll` and `hooks` do, apart from their options so that `--help` imports none of it."""
