"""Accounts for the activities that a worker tries inside its workflow tasks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from activities.model.errors import Unavailable

# After an attempt has timed out, activities of its type are left to be scheduled for this long.
PAUSE = 3.0


class LocalAttempts:
    """A worker has few workflow tasks in hand, so one slow service must not make all of them wait."""

    def __init__(self) -> None:
        self._paused_until: dict[str, float] = {}
        self._running = 0
        self._since = 0.0
        self._seconds = 0.0

    def seconds(self) -> float:
        """Return the time so far during which any attempt was running."""
        return self._seconds + (time.monotonic() - self._since if self._running else 0)

    @contextmanager
    def trying(self, activity_type: str) -> Iterator[None]:
        if time.monotonic() < self._paused_until.get(activity_type, 0):
            raise Unavailable(f"{activity_type} has been slow lately, so it is scheduled")
        self._count(1)
        try:
            yield
        except TimeoutError:
            self._paused_until[activity_type] = time.monotonic() + PAUSE
            raise
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._seconds, self._since = self.seconds(), time.monotonic()
        self._running += change
