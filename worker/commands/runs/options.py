"""Defines the options that the commands for operators share."""

from collections.abc import Callable

import click
from pydantic import Field

from activities.model.values import plain
from worker.commands.listing import output_option
from worker.options import Command, with_settings
from worker.settings import Settings

# A run's timeline keeps this many characters of a reason.
LONGEST_REASON = 300
FIELDS = ("temporal_address", "temporal_namespace", "cluster_name", "queue_name")
TARGET_HELP = "TARGET is an instance id, a node name or a workflow id."


class OperatorSettings(Settings):
    """Makes the queue's name optional. Commands find the deployment in Temporal, and need a name only to choose."""

    queue_name: str = Field("", description="Chooses the deployment, where several share the namespace.")
    cluster_name: str | None = Field(
        None, description="Chooses the deployment, where several share the namespace."
    )


def operator_options(command: Command) -> Command:
    return with_settings(FIELDS, OperatorSettings)(output_option(command))


def _reason(text: str) -> str:
    if len(text) > LONGEST_REASON:
        raise ValueError(f"give at most {LONGEST_REASON} characters.")
    return plain(text).strip()


reason_option: Callable[[Command], Command] = click.option(
    "--reason", type=_reason, default="", metavar="TEXT", help="The reason, for the run's timeline."
)
