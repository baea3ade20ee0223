"""AWS for commands, which have no Temporal above them to try again."""

import asyncio
import itertools
import random
import time

from activities.aws.clients import Aws, AwsError, Reply
from activities.model.errors import Denied, Unavailable

THROTTLING_PATIENCE = 60.0
# IAM takes some seconds to make a new role known. A wrong role gives the same answer for ever.
ROLE_PATIENCE = 90.0
ATTEMPTS_WITHOUT_ANSWER = 3
LONGEST_PAUSE = 5.0
_SERVER_FAULTS = {"ServiceUnavailable", "InternalFailure", "InternalError", "ServiceFailure", "Unavailable"}
_BUSY = {"RequestThrottled", "Throttled", "ConcurrentModification", "ConcurrentModificationException"}


class PatientAws(Aws):
    """Only for calls that are safe to repeat."""

    _roles_known_by: float | None = None  # Shared by all hooks, so that a wrong role costs the wait once.

    async def call(self, service: str, method: str, **params: object) -> Reply:
        began, attempts = time.monotonic(), itertools.count(1)
        while True:
            attempt = next(attempts)
            try:
                return await super().call(service, method, **params)
            except Unavailable as error:
                if not self._should_retry(error, attempt, began):
                    raise
            await asyncio.sleep(min(LONGEST_PAUSE, 0.1 * 2**attempt) * random.uniform(0.5, 1))

    def _should_retry(self, error: Unavailable, attempt: int, began: float) -> bool:
        if isinstance(error, Denied):
            return False
        if not isinstance(error, AwsError) or error.code in _SERVER_FAULTS:
            return attempt < ATTEMPTS_WITHOUT_ANSWER
        if "unable to publish test message" in error.message.lower():
            self._roles_known_by = self._roles_known_by or time.monotonic() + ROLE_PATIENCE
            return time.monotonic() < self._roles_known_by
        return (error.throttled or error.code in _BUSY) and time.monotonic() - began < THROTTLING_PATIENCE
