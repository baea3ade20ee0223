"""The paths from a site's workers to the servers, and the ways in which a test can break them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from lab.errors import LabError
from lab.kube import Json
from lab.processes import LOOPBACK
from lab.servers import Servers
from lab.site.interceptor import Interceptor, Request, Rule
from lab.site.relay import Relay


class Links:
    lab: Servers
    access_key: str

    def _open_links(self, cleanup: ExitStack, intercept: bool, direct: bool) -> None:
        plane, loop = self.lab.control_plane, self.lab.loop
        ports = {"temporal": self.lab.temporal_server.port, "kubernetes": plane.port}
        self._interceptor = Interceptor(plane.url, plane.credentials) if intercept else None
        if interceptor := self._interceptor:
            ports["kubernetes"] = loop.run(interceptor.open())
            cleanup.callback(self._close_interceptor, interceptor)
        self._relays = {} if direct else {server: Relay(port) for server, port in ports.items()}
        for server, relay in self._relays.items():
            loop.run(relay.open())
            cleanup.callback(self._close_relay, relay)
            ports[server] = relay.port
        self.temporal_address = f"{LOOPBACK}:{ports['temporal']}"
        self.kubernetes_port = ports["kubernetes"]

    @contextmanager
    def outage(self, server: Literal["temporal", "kubernetes", "aws"], hang: bool = False) -> Iterator[None]:
        """Take a server away from this site's workers. It refuses them, or with `hang` goes silent."""
        if server == "aws":
            with self.lab.cloud.fault("hang" if hang else "down", self.access_key):
                yield
            return
        if server not in self._relays:
            raise LabError(f"This site has no relay to {server!r}. One made with direct=True has none.")
        relay = self._relays[server]
        self.lab.loop.run(relay.hang() if hang else relay.cut())
        try:
            yield
        finally:
            self.lab.loop.run(relay.open())

    def kubernetes_fault(
        self,
        method: str,
        path_regex: str,
        status: int = 500,
        times: int | None = 1,
        body: Json | str | None = None,
    ) -> Rule:
        """Fail matching requests before they reach the API server. A dict `body` amends a usual Status."""
        rule = Rule(method, path_regex, times)
        self._intercepting().faults.append((rule, status, body))
        return rule

    def before_request(self, method: str, path_regex: str, callback: Callable[[], object]) -> Rule:
        """Hold the next matching request until `callback` has run."""
        rule = Rule(method, path_regex, 1)
        self._intercepting().callbacks.append((rule, callback))
        return rule

    @property
    def requests(self) -> list[Request]:
        """Return the workers' requests to the API server, in order of arrival."""
        return sorted(self._intercepting().requests, key=lambda request: request.time)

    def _intercepting(self) -> Interceptor:
        if self._interceptor is None:
            raise LabError("This site does not see Kubernetes requests. Make it with intercept=True.")
        return self._interceptor

    def _close_relay(self, relay: Relay) -> None:
        self.lab.loop.run(relay.close())

    def _close_interceptor(self, interceptor: Interceptor) -> None:
        self.lab.loop.run(interceptor.close())
        if interceptor.callback_errors:
            raise interceptor.callback_errors[0]
