"""Defines the `drain` and `undrain` commands."""

import click

from worker.commands.runs.options import TARGET_HELP, operator_options, reason_option
from worker.settings import Settings


@click.command(epilog=TARGET_HELP)
@click.argument("target")
@click.option("--terminate", is_flag=True, help="Then have the group terminate and replace the instance.")
@reason_option
@operator_options
def drain(settings: Settings, target: str, terminate: bool, reason: str, output: str) -> None:
    """Drain a node by hand, and follow the progress.

    The workers do it, so it goes on if this command ends. As in a termination, budgets are overridden when
    the patience runs out. Without --terminate the node stays cordoned until `undrain`.
    """
    from worker.commands.runs import manual
    from worker.commands.runs.deployment import operate
    from worker.commands.runs.screen import Screen

    operate(
        settings,
        lambda found: manual.drain(found, Screen(output), target, terminate=terminate, reason=reason),
    )


@click.command(epilog=TARGET_HELP)
@click.argument("target")
@operator_options
def undrain(settings: Settings, target: str, output: str) -> None:
    """Put a node that was drained by hand back into service.

    It undoes our cordon, labels and deregistrations, and nobody else's.
    """
    from worker.commands.runs import manual
    from worker.commands.runs.deployment import operate
    from worker.commands.runs.screen import Screen

    operate(settings, lambda found: manual.undrain(found, Screen(output), target))
