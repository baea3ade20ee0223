"""Decides what a run does next, and does none of it. Nothing here imports Temporal or waits.

Events, signals, step results and the time go into a `Run`. The functions of `termination`, `launch` and `answers`
read it, and return the next step, the result and the hooks to answer. `workflows.instance` carries those out.
"""
