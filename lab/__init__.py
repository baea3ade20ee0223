"""A cluster on a laptop, for the demo, the tests and the benchmarks.

Start with `lab.lab.Lab`, which runs the servers, and `lab.site.Site`, one user's slice of them. Both can be
imported from here. They load on first use, so that `lifecycle-lab` can say when the `lab` extra is missing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lab.lab import Lab
    from lab.site import Site

__all__ = ["Lab", "Site"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module(f"lab.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
