"""Retries AWS calls for the commands, which do not run under Temporal and so get no retries from it.

botocore's own retries would not do. They cannot wait for a new IAM role, and they have one limit for all errors,
whereas a command should outlast throttling but report an unreachable endpoint at once.
"""

import asyncio
import itertools
import random
import time

from activities.aws.clients import Aws, AwsError, Reply
from activities.model.errors import Denied, Unavailable

THROTTLING_PATIENCE = 60.0
# A new IAM role takes some seconds to become usable. A wrong role gives the same error, so the wait is bounded.
ROLE_PATIENCE = 90.0
ATTEMPTS_WITHOUT_ANSWER = 3
LONGEST_PAUSE = 5.0
_SERVER_FAULTS = {"ServiceUnavailable", "InternalFailure", "InternalError", "ServiceFailure", "Unavailable"}
_BUSY = {"RequestThrottled", "Throttled", "ConcurrentModification", "ConcurrentModificationException"}


class PatientAws(Aws):
    """Use this client only for calls that are safe to repeat."""

    # All hooks share this deadline, so that a wrong role costs the wait only once.
    _roles_known_by: float | None = None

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
