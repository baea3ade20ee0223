"""Follows every pod with a single watch, so that hundreds of nodes are cheap, and syncs each when it is due."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from urllib3.exceptions import HTTPError

from lab.kube import Json, Kube, KubeError
from lab.kubelets.agenda import RETRY_SECONDS, Agenda
from lab.kubelets.nodes import Node
from lab.kubelets.pods import Pod, PodRecord, Runtime


class Tracker:
    def __init__(self, kube: Kube, agenda: Agenda, nodes: Mapping[str, Node], runtime: Runtime) -> None:
        self.history: dict[str, PodRecord] = {}
        self.closed = threading.Event()
        self.watcher = threading.Thread(target=self._watch, name="lab-pod-watch", daemon=True)
        self._kube = kube
        self._agenda = agenda
        self._nodes = nodes
        self._runtime = runtime
        self._lock = threading.Lock()
        # Pods are kept by node, and then by UID.
        self._pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)

    def on(self, node: str) -> list[Pod]:
        with self._lock:
            return list(self._pods[node].values())

    def everywhere(self) -> list[Pod]:
        with self._lock:
            return [pod for pods in self._pods.values() for pod in pods.values()]

    def sync_node(self, node: str) -> None:
        for pod in self.on(node):
            self._agenda.add(partial(self._sync, pod))

    def _sync(self, pod: Pod) -> None:
        again = pod.sync(self._nodes.get(pod.record.node))
        self._agenda.add(partial(self._sync, pod), again)

    def _watch(self) -> None:
        while not self.closed.is_set():
            try:
                version = self._relist()
                while not self.closed.is_set():
                    for event in self._kube.watch("/api/v1/pods", version):
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            self._observe(event["object"], gone=event["type"] == "DELETED")
            except (KubeError, HTTPError):
                self.closed.wait(RETRY_SECONDS)

    def _relist(self) -> str:
        listing = self._kube.request("GET", "/api/v1/pods")
        present = {manifest["metadata"]["uid"] for manifest in listing["items"]}
        for pod in self.everywhere():
            if pod.record.uid not in present:
                self._forget(pod)
        for manifest in listing["items"]:
            self._observe(manifest, gone=False)
        return str(listing["metadata"]["resourceVersion"])

    def _observe(self, manifest: Json, gone: bool) -> None:
        uid, node = manifest["metadata"]["uid"], manifest["spec"].get("nodeName")
        if not node:
            return
        with self._lock:
            if new := uid not in self._pods[node]:
                self._pods[node][uid] = Pod(self._kube, manifest, self._runtime)
                self.history[uid] = self._pods[node][uid].record
            pod = self._pods[node][uid]
        changed = pod.observe(manifest, self._nodes.get(node))
        if gone:
            self._forget(pod)
        elif new or changed:
            self._agenda.add(partial(self._sync, pod))

    def _forget(self, pod: Pod) -> None:
        pod.vanish()
        with self._lock:
            del self._pods[pod.record.node][pod.record.uid]
