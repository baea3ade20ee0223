"""Holds the commands. Each imports its libraries only when it runs, which keeps `--help` quick."""
