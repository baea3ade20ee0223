"""Every node's kubelet in one object, fed by a single watch on pods, so that hundreds of nodes are cheap."""

import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from urllib3.exceptions import HTTPError

from lab.kube import Json, Kube, KubeError
from lab.kubelets.agenda import RETRY_SECONDS, THREADS, Agenda
from lab.kubelets.containers import TimedContainers
from lab.kubelets.nodes import Node
from lab.kubelets.pods import Pod, PodRecord, Runtime

if TYPE_CHECKING:
    from lab.aws import Instance


class Kubelets:
    def __init__(self, kube: Kube) -> None:
        # For each group, this is the seconds from an instance's start until its Node registers.
        self.join_delay: dict[str, float] = {}
        self.never_ready: set[str] = set()  # The new Nodes of these groups stay NotReady.
        # For each group, this is how many images a new Node lists. Images are most of a real Node's size.
        self.images: dict[str, int] = {}
        self.runtime: Runtime = TimedContainers  # This function starts a pod's containers.
        self._kube = kube
        self._agenda = Agenda()
        self._lock = threading.RLock()
        self._booting: set[str] = set()
        self._nodes: dict[str, Node] = {}
        self._names: dict[str, str] = {}
        # Pods are kept by node, and then by UID.
        self._pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._history: dict[str, PodRecord] = {}
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="lab-pod-watch", daemon=True)

    @property
    def history(self) -> dict[str, PodRecord]:
        """Every pod that was ever bound to a node, by UID. The dict is a copy; its records are live."""
        return self._history.copy()

    def node_name(self, instance: "Instance") -> str:
        return self._names.get(instance.id, instance.dns_name)

    def join(self, instance: "Instance", name: str | None = None) -> str:
        """Register the instance as a Node now."""
        node = self._add_node(instance, name)
        self._register(node)
        return node.name

    def kill(self, node: str) -> None:
        """End the node's kubelet: Ready turns Unknown, and its pods turn unready and no longer stop."""
        self._nodes[node].kubelet_alive = False
        self._report(self._nodes[node])

    def revive(self, node: str) -> None:
        self._nodes[node].kubelet_alive = self._nodes[node].healthy = True
        self._report(self._nodes[node])

    def remove_group(self, group: str) -> None:
        """Delete the Nodes of a group that is gone, and forget its settings."""
        with self._lock:
            self.join_delay.pop(group, None)
            self.never_ready.discard(group)
            self.images.pop(group, None)
            nodes = [node for node in self._nodes.values() if node.instance.group == group]
            for node in nodes:
                del self._nodes[node.name]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(Node.remove, nodes))

    def instance_started(self, instance: "Instance") -> None:
        if instance.join:
            with self._lock:
                self._booting.add(instance.id)
            delay = self.join_delay.get(instance.group or "", 0)
            self._agenda.add(partial(self._finish_booting, instance), time.time() + delay)

    def instance_stopped(self, instance: "Instance") -> None:
        with self._lock:
            self._booting.discard(instance.id)
            node = self._nodes.get(self.node_name(instance))
            if node is None or node.instance.id != instance.id:
                return
            node.powered = False
            pods = list(self._pods[node.name].values())
        for pod in pods:
            pod.lose_power()
        self._agenda.add(partial(self._report, node))

    def start(self) -> None:
        self._agenda.start()
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._agenda.close()
        for pod in self._all_pods():
            pod.lose_power()

    def wait_closed(self) -> None:
        if self._watcher.is_alive():
            self._watcher.join()

    def _add_node(self, instance: "Instance", name: str | None) -> Node:
        with self._lock:
            self._booting.discard(instance.id)
            name = self._names[instance.id] = name or self.node_name(instance)
            healthy, images = instance.group not in self.never_ready, self.images.get(instance.group, 0)
            self._nodes[name] = Node(self._kube, instance, name, healthy, images)
            return self._nodes[name]

    def _finish_booting(self, instance: "Instance") -> None:
        with self._lock:
            if instance.id in self._booting:
                self._agenda.add(partial(self._register, self._add_node(instance, None)))

    def _register(self, node: Node) -> None:
        node.register()
        self._sync_pods(node)

    def _report(self, node: Node) -> None:
        node.report()
        self._sync_pods(node)

    def _sync_pods(self, node: Node) -> None:
        with self._lock:
            for pod in self._pods[node.name].values():
                self._agenda.add(partial(self._sync, pod))

    def _sync(self, pod: Pod) -> None:
        again = pod.sync(self._nodes.get(pod.record.node))
        self._agenda.add(partial(self._sync, pod), again)

    def _all_pods(self) -> list[Pod]:
        with self._lock:
            return [pod for pods in self._pods.values() for pod in pods.values()]

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                version = self._relist()
                while not self._closed.is_set():
                    for event in self._kube.watch("/api/v1/pods", version):
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            self._observe(event["object"], gone=event["type"] == "DELETED")
            except (KubeError, HTTPError):
                self._closed.wait(RETRY_SECONDS)

    def _relist(self) -> str:
        listing = self._kube.request("GET", "/api/v1/pods")
        present = {manifest["metadata"]["uid"] for manifest in listing["items"]}
        for pod in self._all_pods():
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
                self._pods[node][uid] = Pod(self._kube, manifest, self.runtime)
                self._history[uid] = self._pods[node][uid].record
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
