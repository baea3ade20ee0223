"""Empties one node. Each pass reads the pods that are there and acts on them, so a retry simply resumes.

`plan` takes the decisions. This module does the watching, the requests and the timekeeping.
"""

import asyncio
import math
import time
from collections.abc import Callable

import structlog

from activities.drain.eviction import Outcome, Refusal, Removal, remove
from activities.drain.plan import Attempt, Plan, Situation, decide
from activities.drain.summary import MOST_PODS_NAMED, summarize
from activities.drain.surge import Surge
from activities.kube.cluster import Cluster
from activities.kube.cordon import NodeEditor
from activities.kube.pods import Pod
from activities.model.identity import NodeRef
from activities.model.policy import Policy
from activities.model.progress import Stopwatch, Waited
from activities.runtime.tasks import alongside, wait_for_event

log = structlog.get_logger()

# A change to a pod or a budget starts a pass at once. This interval is for noticing deadlines.
PASS_INTERVAL = 0.5
# For this long after a cordon, a scheduler with a stale view may still bind pods to the node.
CORDON_SETTLES = 5.0


class Drain:
    def __init__(
        self, cluster: Cluster, editor: NodeEditor, node: NodeRef, policy: Policy, stopwatch: Stopwatch
    ) -> None:
        self._cluster = cluster
        self._editor = editor
        self._node = node
        self._policy = policy
        self._stopwatch = stopwatch
        self._pods = cluster.pods_on(node)
        self._surge = Surge(cluster, policy, [node.name])
        self._wake = asyncio.Event()
        self._attempts: dict[str, tuple[float, Attempt]] = {}
        self._requests: set[asyncio.Task[None]] = set()
        self._cordoned_at = time.time()
        self._first_seen: set[str] = set()
        self._removed: set[str] = set()
        self._owners_that_returned: set[str] = set()

    async def run(self, check_awake: Callable[[], None]) -> Waited:
        try:
            async with alongside(self._pods.run()):
                with self._pods.waking(self._wake), self._cluster.budgets.waking(self._wake):
                    await self._pods.ready()
                    self._first_seen = {pod.uid for pod in self._pods.all()}
                    return await self._converge(check_awake)
        finally:
            for request in self._requests:
                request.cancel()

    async def _converge(self, check_awake: Callable[[], None]) -> Waited:
        while True:
            self._wake.clear()
            self._collect_requests()
            await self._pods.ready()
            await self._keep_cordoned()
            if not self._remaining():
                # Check with the API server, since a pod may have been scheduled here after the watch's last event.
                await self._pods.refresh(is_recent=self._has_seen_a_removal())
                if not self._remaining():
                    return self._stopwatch.ended("done", self._left_behind())
            dead = self._cluster.kubelet_is_dead(self._node)
            situation = await self._situation()
            plan = decide(situation)
            check_awake()
            for removal in plan.removals:
                self._send(removal, situation)
            for pod, wait in zip(situation.pods, plan.waits, strict=True):
                if wait.state == "surging":
                    await self._surge.start(pod)
            if ending := self._update_clocks(plan, dead):
                return ending
            await wait_for_event(self._wake, PASS_INTERVAL)

    def _update_clocks(self, plan: Plan, dead: bool) -> Waited | None:
        watch = self._stopwatch
        watch.progress = summarize(plan, dead, tuple(self._surge.notes.values()))
        surging = any(wait.state == "surging" for wait in plan.waits)
        silent = dead and not watch.limits.held
        watch.charge(patience=plan.patience_runs, work=plan.work_runs, step=surging, dead_kubelet=silent)
        if not dead:
            watch.record(dead_kubelet=0)
        if silent and watch.spent.dead_kubelet >= watch.limits.dead_kubelet:
            return watch.ended("done", "the kubelet is dead, so no pod will be seen to stop")
        if plan.gives_up:
            return watch.ended("timed out", "patience ended, and --max-termination-grace-period is 0")
        if watch.work_left <= 0 and plan.work_runs:
            return watch.ended("timed out", "--max-time-to-process ran out")
        return None

    async def _situation(self) -> Situation:
        pods, limits = self._remaining(), self._stopwatch.limits
        out_of_time = self._stopwatch.spent.step >= self._policy.surge_timeout
        surging = await self._surge.awaited(
            [pod for pod in pods if not pod.terminating], out_of_time=out_of_time
        )
        now = time.monotonic()
        budgets = self._cluster.budgets
        nearby = [budget for space in {pod.namespace for pod in pods} for budget in budgets.under(space)]
        return Situation(
            pods=tuple(pods),
            budgets=tuple(nearby) if budgets.loaded else None,
            attempts={uid: a.model_copy(update={"age": now - at}) for uid, (at, a) in self._attempts.items()},
            surging=surging,
            evict_last=self._policy.evict_last,
            max_grace=self._policy.max_termination_grace_period,
            patience_left=limits.patience - self._stopwatch.spent.patience,
            work_left=self._stopwatch.work_left,
            ceiling_left=limits.ceiling - time.time() if limits.ceiling else math.inf,
            held=limits.held,
            may_delete=limits.may_force and self._cluster.deleting_pods.worth_trying,
        )

    def _remaining(self) -> list[Pod]:
        pods = [pod for pod in self._pods.all() if pod.must_leave and not self._keeps_returning(pod)]
        return sorted(pods, key=lambda pod: pod.full_name)

    def _has_seen_a_removal(self) -> bool:
        """Return whether the informer shows one of our own removals, which proves it newer than the cordon."""
        return any(pod is None or pod.terminating for pod in map(self._pods.get, self._removed))

    def _keeps_returning(self, pod: Pod) -> bool:
        """Return whether the pod's controller recreates it here despite the cordon, so that evicting never ends."""
        ignores_cordon = pod.tolerates_cordon or pod.created > self._cordoned_at + CORDON_SETTLES
        untouched = pod.uid not in self._first_seen and pod.uid not in self._attempts
        return untouched and ignores_cordon and pod.owner in self._owners_that_returned

    def _left_behind(self) -> str:
        names = [pod.full_name for pod in self._pods.all() if pod.must_leave]
        return f"left pods that return despite the cordon: {', '.join(names[:5])}" if names else ""

    async def _keep_cordoned(self) -> None:
        node = self._cluster.nodes.get(self._node.uid)
        if node and not node.unschedulable and time.time() > self._cordoned_at + CORDON_SETTLES:
            await self._editor.cordon(self._node)
            self._cordoned_at = time.time()

    def _send(self, removal: Removal, situation: Situation) -> None:
        uid, budget = removal.pod.uid, situation.budget_of(removal.pod)
        attempt = Attempt(
            force=removal.force,
            budget_version=budget.version if budget else "",
            answered=False,
            refusal=self._attempts[uid][1].refusal if uid in self._attempts else None,
        )
        self._attempts[uid] = (time.monotonic(), attempt)
        request = asyncio.create_task(self._request(removal, attempt))
        self._requests.add(request)
        request.add_done_callback(lambda _: self._wake.set())

    def _collect_requests(self) -> None:
        """Forget the finished requests. An unexpected error in one is raised, so that the drain is retried."""
        for request in [request for request in self._requests if request.done()]:
            self._requests.remove(request)
            request.result()

    async def _request(self, removal: Removal, attempt: Attempt) -> None:
        pod, answered = removal.pod, attempt.model_copy(update={"answered": True, "refusal": None})
        match await remove(self._cluster, removal):
            case Refusal() as refusal:
                self._attempts[pod.uid] = (time.monotonic(), answered.model_copy(update={"refusal": refusal}))
                return
            case Outcome.LEAVING:
                self._removed.add(pod.uid)
        self._attempts[pod.uid] = (time.monotonic(), answered)
        if pod.owner and pod.uid not in self._first_seen:
            self._owners_that_returned.add(pod.owner)
        if removal.force:
            log.warning("pod deleted against its budget", pod=pod.full_name, grace=removal.grace)
            self._stopwatch.record(forced=(*self._stopwatch.spent.forced, pod.full_name)[:MOST_PODS_NAMED])
        else:
            log.info("pod evicted", pod=pod.full_name)
