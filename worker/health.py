"""/healthz, /readyz and /metrics."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from activities.errors import Misconfigured
from activities.uptime import Uptime
from worker.settings import split_address


class Health:
    def __init__(self) -> None:
        self._unready: str | None = "starting"

    async def listen(self, address: str) -> None:
        app = web.Application()
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        host, port = split_address(address)
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise Misconfigured(f"cannot listen on {address} ({error.strerror}); change --listen") from error

    async def become_ready(self, uptime: Uptime, own_problem: Callable[[], str | None]) -> None:
        """Ready once everything has worked. It then stays so: an outage is no fault of this replica's."""
        while self._unready:
            self._unready = "; ".join((await uptime.problems()).values()) or own_problem()
            await asyncio.sleep(0.25 if self._unready else 0)

    async def _healthz(self, _: web.Request) -> web.Response:
        # An answer shows that the event loop turns. Any other fault that a restart mends ends the process.
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        return web.Response(status=503 if self._unready else 200, text=f"{self._unready or 'ok'}\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
