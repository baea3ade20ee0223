"""Defines the `hooks plan` and `hooks apply` commands."""

import click

from activities.model.errors import Misconfigured
from worker.commands.listing import output_option
from worker.options import with_settings
from worker.settings import Settings

FIELDS = ("queue_name", "region")


@click.group()
def hooks() -> None:
    """Keep the groups' lifecycle hooks as the --config file declares them."""


@hooks.command()
@with_settings(FIELDS)
@output_option
def plan(settings: Settings, output: str) -> None:
    """Show what `hooks apply` would change."""
    _run(settings, output, dry_run=True)


@hooks.command()
@with_settings(FIELDS)
@output_option
def apply(settings: Settings, output: str) -> None:
    """Create and update the declared hooks, and remove those of ours that are no longer declared.

    A hook that may be holding an instance stays until a later run.
    """
    _run(settings, output, dry_run=False)


def _run(settings: Settings, output: str, *, dry_run: bool) -> None:
    # A forgotten --config must not be taken as a request to remove every hook.
    if "groups" not in settings.model_fields_set:
        raise Misconfigured(
            "no groups are declared; pass --config with a file that has `groups` (`groups: []` declares none)"
        )
    from worker.commands.enrollment.declared import reconcile
    from worker.commands.enrollment.report import run_reporting

    run_reporting(lambda report: reconcile(settings, report, dry_run=dry_run), output)
