"""The `lifecycle-lab` command. It imports the lab late, because the `lab` extra may not be installed."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click
from rich.console import Console

from lab.errors import LabError

if TYPE_CHECKING:
    from lab.lab import Lab

EXTRA = ("cryptography", "flask", "flask_cors", "moto", "rattler")
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

binaries_option = click.option(
    "--bin",
    "binaries",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="LIFECYCLE_LAB_BIN",
    show_envvar=True,
    help="A folder of your own temporal, etcd and kube-* programs. By default the lab installs them.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Try lifecycle-manager on this machine.

    Temporal and the Kubernetes control plane are real. The kubelets and AWS are simulated.
    """


@main.command()
@click.option("--workers", type=click.IntRange(min=0), default=2, show_default=True, help="Replicas to run.")
@binaries_option
def up(workers: int, binaries: Path | None) -> None:
    """Run a sample cluster until Ctrl-C, for kubectl, temporal and the AWS CLI."""
    console = Console(highlight=False)
    with _running_lab(console, binaries) as lab:
        from lab.sample import sample_cluster
        from lab.tour import stay_up

        with sample_cluster(lab, workers) as sample:
            stay_up(console, sample)


@main.command()
@click.option("--keep", is_flag=True, help="Leave the lab up afterwards, to look at the Temporal UI.")
@binaries_option
def demo(keep: bool, binaries: Path | None) -> None:
    """Scale in a group, kill the worker that is draining, and watch another finish."""
    console = Console(highlight=False)
    with _running_lab(console, binaries) as lab:
        from lab.demo import play
        from lab.sample import sample_cluster
        from lab.tour import stay_up

        with sample_cluster(lab, workers=2) as sample:
            passed = play(console, sample)
            if keep:
                stay_up(console, sample)
            else:
                console.print("The lab ends here. To look around the UI, run the demo with --keep.")
    sys.exit(0 if passed else 1)


@contextmanager
def _running_lab(console: Console, binaries: Path | None) -> Iterator["Lab"]:
    if not all(map(find_spec, EXTRA)):
        raise click.ClickException(
            "The lab needs the `lab` extra. Install it from a checkout with: pip install '.[lab]'"
        )
    for ending in ENDINGS:
        if signal.getsignal(ending) != signal.SIG_IGN:  # As under nohup.
            signal.signal(ending, _interrupt)
    console.print("Starting Temporal and Kubernetes (real), and kubelets and AWS (simulated)...")
    from lab.lab import Lab

    try:
        with Lab(binaries=binaries) as lab:
            yield lab
    except (LabError, TimeoutError) as error:
        raise click.ClickException(str(error)) from None


def _interrupt(*_: object) -> NoReturn:
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)  # A second Ctrl-C would cut the clean-up short.
    raise KeyboardInterrupt
