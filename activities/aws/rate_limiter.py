"""Limits the rate of one worker's calls to an API whose quota the whole account shares."""

import asyncio
import time


class RateLimiter:
    """This token bucket serves callers in order. As in AWS's own limits, the burst is four seconds' worth."""

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._burst = max(1.0, 4 * per_second)
        self._tokens = self._burst
        self._filled_at = time.monotonic()
        self._lock = asyncio.Lock()

    async def wait(self) -> None:
        async with self._lock:
            while self._refill() < 1:
                await asyncio.sleep((1 - self._tokens) / self._rate)
            self._tokens -= 1

    def back_off(self) -> None:
        """Pause all calls for a second, because AWS has throttled one and others must be using the quota."""
        self._refill()
        self._tokens = min(self._tokens, -self._rate)

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
        return self._tokens
