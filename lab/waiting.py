"""Waiting on a condition, so that nothing in the lab or its tests sleeps for a guessed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Most conditions cost a request. Short waits should end promptly and long ones should leave the CPU alone.
FIRST_PAUSE = 0.02
LONGEST_PAUSE = 0.25


def until(condition: Callable[[], T | None], what: str = "", timeout: float = 60) -> T:
    """Return the first truthy value of `condition()`, or raise TimeoutError naming `what`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = FIRST_PAUSE
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what or 'a condition'}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.3, LONGEST_PAUSE)
    return value
