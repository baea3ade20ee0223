"""Defines the `status` command."""

from contextlib import suppress

import click

from worker.commands.runs.options import TARGET_HELP, operator_options
from worker.settings import Settings


@click.command(epilog=TARGET_HELP)
@click.argument("target", required=False)
@click.option(
    "--watch", "-w", is_flag=True, help="Keep it up to date, until Ctrl-C or the end of TARGET's run."
)
@operator_options
def status(settings: Settings, target: str | None, watch: bool, output: str) -> None:
    """Show every run in progress and what it waits for.

    With TARGET, show that one run's pods and timeline, even if it has finished.
    """
    from worker.commands.runs.deployment import operate
    from worker.commands.runs.screen import Screen
    from worker.commands.runs.watching import show_all, show_one, watch_all

    screen = Screen(output)
    with suppress(*[KeyboardInterrupt] * watch):
        if target is not None:
            operate(settings, lambda deployment: show_one(deployment, screen, target, watch=watch))
        else:
            operate(settings, lambda deployment: (watch_all if watch else show_all)(deployment, screen))
