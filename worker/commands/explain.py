"""`explain`."""

import click


@click.command()
def explain() -> None:
    """Predict a drain. It changes nothing."""
    raise click.ClickException("not built yet")
