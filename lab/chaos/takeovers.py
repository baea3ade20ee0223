"""Times how long evictions stop when the draining worker is signalled.

The drain is blocked by a budget, so whoever takes it over has an eviction to ask for at once. Each worker
reaches the API server through a proxy of its own, which shows who asked. The settings are the defaults.
"""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack

import yaml

from lab.chaos.crew import REPLICAS
from lab.chaos.scale import GLOBAL_TIMEOUT
from lab.site import Site, Worker
from lab.site.interceptor import Interceptor
from lab.waiting import until

GOALS = {"SIGTERM": 3, "SIGKILL": 6, "SIGSTOP": 15}
SEND: dict[str, Callable[[Worker], object]] = {
    "SIGTERM": Worker.terminate,
    "SIGKILL": Worker.kill,
    "SIGSTOP": Worker.freeze,
}
# The drain must stay blocked for as long as the measuring takes.
ENDLESS_PATIENCE = ("--drain-timeout=2h", "--max-time-to-process=8h")


class Takeovers:
    def __init__(self, site: Site, cleanup: ExitStack) -> None:
        self._site = site
        self._cleanup = cleanup
        self._proxies: dict[Worker, Interceptor] = {}

    def measure(self, rounds: int, seed: int, say: Callable[[str], None]) -> dict[str, list[float]]:
        site, dice = self._site, random.Random(seed)
        [instance] = site.group(global_timeout=GLOBAL_TIMEOUT).instances
        site.pod("stuck", instance)
        site.budget("stuck", min_available=1)
        self._fill()
        site.cloud.terminate(instance.id)
        until(lambda: self._evictions(0), "the drain to begin")
        times: dict[str, list[float]] = {name: [] for name in GOALS}
        for name in list(GOALS) * rounds:
            # The random pause makes signals fall anywhere between two heartbeats.
            time.sleep(dice.uniform(1, 2))
            times[name].append(seconds := self._take_over(name))
            say(f"evictions went on {seconds:.1f} s after {name}")
        return times

    def _take_over(self, name: str) -> float:
        _, drainer = max(self._evictions(0), key=lambda each: each[0])
        signalled = time.time()
        SEND[name](drainer)
        del self._proxies[drainer]
        by_others = until(lambda: self._evictions(signalled), f"a takeover after {name}", 120)
        drainer.kill()
        self._fill()
        return min(asked for asked, _ in by_others) - signalled

    def _evictions(self, since: float) -> list[tuple[float, Worker]]:
        return [
            (request.time, worker)
            for worker, proxy in self._proxies.items()
            for request in list(proxy.requests)
            if request.time > since and request.path.endswith("/eviction")
        ]

    def _fill(self) -> None:
        site, plane = self._site, self._site.lab.control_plane
        token = yaml.safe_load(site.kubeconfig.read_text())["users"][0]["user"]["token"]
        while len(self._proxies) < REPLICAS:
            proxy = Interceptor(plane.url, plane.credentials)
            port = site.run(proxy.open())
            self._cleanup.callback(self._close, proxy)
            kubeconfig = plane.credentials.write_kubeconfig(site.folder / f"kubeconfig-{port}", port, token)
            worker = site.worker(*ENDLESS_PATIENCE, env={"KUBECONFIG": str(kubeconfig)}, wait=False)
            self._proxies[worker] = proxy
        for worker in self._proxies:
            worker.wait_ready()

    def _close(self, proxy: Interceptor) -> None:
        self._site.run(proxy.close())
