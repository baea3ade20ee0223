"""Holds the commands that show and steer runs: `status`, the signals, `drain` and `undrain`."""
