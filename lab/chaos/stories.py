"""A story is a generator that yields whenever it has to wait, so that one thread can play many at once."""

import math
import time
from collections.abc import Callable, Iterator


def wait(condition: Callable[[], object] = bool, seconds: float = math.inf) -> Iterator[None]:
    """Yield until the condition holds or the time has passed."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        yield


def advance(stories: list[Iterator[None]]) -> list[Iterator[None]]:
    """Play each story until it has to wait, and return those that are not over."""
    return [story for story in stories if next(story, "over") is None]
