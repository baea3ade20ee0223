"""Lets `python -m lab` stand in for `lifecycle-lab`."""

from lab.cli import main

main(prog_name="lifecycle-lab")
