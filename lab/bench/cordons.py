"""Records when each Node became unschedulable. The audit log shows that a Node was patched, but not how."""

import threading
import time
from contextlib import suppress

from urllib3.exceptions import HTTPError

from lab.kube import Kube, KubeError

NODES = "/api/v1/nodes"


class Cordons:
    """Watches until all the named Nodes are cordoned. A cordon that it misses fails the trial's checks."""

    def __init__(self, kube: Kube, names: set[str]) -> None:
        self.times: dict[str, float] = {}
        self._kube = kube
        self._names = names
        self._version = kube.request("GET", f"{NODES}?limit=1")["metadata"]["resourceVersion"]
        threading.Thread(target=self._watch, name="bench-cordons", daemon=True).start()

    def _watch(self) -> None:
        with suppress(KubeError, HTTPError):
            while True:
                for event in self._kube.watch(NODES, self._version):
                    node, meta = event["object"], event["object"]["metadata"]
                    self._version = meta["resourceVersion"]
                    if meta.get("name") in self._names and node["spec"].get("unschedulable"):
                        self.times.setdefault(meta["name"], time.time())
                    if len(self.times) == len(self._names):
                        return
