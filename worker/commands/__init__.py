"""The commands, a file each. They import their libraries when run, which keeps `--help` quick."""
