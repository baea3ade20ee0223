"""Simulated controllers that act on a node while it is being drained."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from lab.kube import KubeError, is_ready
from lab.site.neighbours.webhook import Review, Webhook
from lab.site.workloads import Workloads

if TYPE_CHECKING:
    from lab.aws import Instance

LOOK_SECONDS = 0.1


class Controller(ABC):
    """As a context manager, it reconciles on a thread until it is done. Its error is raised on exit."""

    @abstractmethod
    def reconcile(self) -> bool:
        """Do what is due, and return whether the controller's work is over."""

    def __enter__(self) -> Self:
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="lab-controller")
        self._work = self._thread.submit(self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.shutdown()
        self._work.result()

    def _run(self) -> None:
        while not self.reconcile() and not self._stopping.wait(LOOK_SECONDS):
            pass


class Uncordoner(Controller):
    """Undoes a Node's cordon `times` times, or every time for `seconds` after the first."""

    def __init__(
        self,
        site: Workloads,
        instance: "Instance | str",
        times: int | None,
        seconds: float,
        when: Callable[[], object] | None,
        taints: Collection[str],
        land: Callable[[], list[str]],
    ) -> None:
        self.uncordons: list[float] = []
        self.landed: list[str] = []  # These are the names of the pods that it put on the node.
        self._site, self._instance, self._when = site, instance, when
        self._times, self._seconds = math.inf if times is None else times, seconds
        self._taints, self._land = taints, land

    def reconcile(self) -> bool:
        if self.uncordons and time.time() > self.uncordons[0] + self._seconds:
            return True
        if self._when is None or self._when():
            self._uncordon()
        return len(self.uncordons) >= self._times

    def _uncordon(self) -> None:
        node = self._site.node(self._instance)
        if not node or not node["spec"].get("unschedulable"):
            return
        taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] not in self._taints]
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        patch, now = {"metadata": unchanged, "spec": {"unschedulable": None, "taints": taints}}, time.time()
        try:
            self._site.kube.patch(f"/api/v1/nodes/{node['metadata']['name']}", patch)
        except KubeError as error:
            if error.status in (404, 409):
                return
            raise
        self.landed += self._land()
        self.uncordons.append(now)


class StorageOperator(Controller):
    """Like Longhorn, it keeps a budget on a node's engine pod until the volume's users have left the node."""

    def __init__(self, site: Workloads, instance: "Instance | str", users: str, engine: str) -> None:
        self.engine = engine  # This is the name of the engine's pod and of its budget.
        self.lifted: float | None = None
        self._site, self._instance, self._users = site, instance, users

    def reconcile(self) -> bool:
        site = self._site
        if all(record.stopped for record in site.records(self._users, on=self._instance)):
            self.lifted = time.time()
            site.kube.delete(
                f"/apis/policy/v1/namespaces/{site.namespace}/poddisruptionbudgets/{self.engine}"
            )
        return self.lifted is not None


class RollingOperator(Controller):
    """Like Strimzi, it has evictions denied, and then deletes those pods itself, one at a time."""

    hook: Webhook

    def __init__(self, site: Workloads, app: str, delay: float) -> None:
        self.moved: list[str] = []
        self._site, self._app, self._delay = site, app, delay
        self._replicas = len(site.pods(app))
        self._asked: dict[str, float] = {}  # This maps a pod's UID to the time of its first eviction.

    def review(self, eviction: Review) -> str:
        its = [record for record in self._site.records(self._app) if record.name == eviction.name]
        if its and not eviction.dry_run:
            self._asked.setdefault(its[-1].uid, eviction.time)
        return "deny" if its else "allow"

    def reconcile(self) -> bool:
        history, now = self._site.lab.kubelets.history, time.time()
        asked = [history[uid] for uid, moment in self._asked.copy().items() if now >= moment + self._delay]
        due = next((record for record in asked if not record.deleted), None)
        if due and self._is_whole():
            with suppress(KubeError):  # Somebody else has replaced the pod.
                path = f"/api/v1/namespaces/{due.namespace}/pods/{due.name}"
                self._site.kube.delete(path, preconditions={"uid": due.uid})
                self.moved.append(due.name)
        return False

    def _is_whole(self) -> bool:
        staying = [pod for pod in self._site.pods(self._app) if "deletionTimestamp" not in pod["metadata"]]
        return sum(map(is_ready, staying)) >= self._replicas
