"""Starts a pod's replacement before the pod goes, by a rollout restart of its Deployment.

All of a surge's state is on the Deployment and its pods. A retry, or a second node's drain, therefore sees a
restart that is under way and waits for it.
"""

import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

import structlog

from activities.kube.api import Refused
from activities.kube.cluster import Cluster
from activities.kube.deployments import RESTART_ANNOTATION, Deployment
from activities.kube.pods import Pod, parse_pod
from activities.model.errors import Denied
from activities.model.policy import Policy
from activities.model.values import Value

log = structlog.get_logger()

# A verdict is cached until its Deployment changes, or for this long, since another node's cordon can change it.
VERDICT_AGE = 5.0


class Verdict(Value):
    """Says that a Deployment opts in and needs a surge, and what prevents one, if anything does.

    It needs one if eviction would leave it with no ready replica, or if its budget never allows an eviction.
    """

    deployment: Deployment
    obstacle: str | None = None


class Surge:
    def __init__(self, cluster: Cluster, policy: Policy, leaving: Collection[str]) -> None:
        """The nodes in `leaving` are treated like those that are already cordoned."""
        self.notes: dict[str, str] = {}
        self._cluster = cluster
        self._policy = policy
        self._leaving = leaving
        self._verdicts: dict[str, tuple[float, str, Verdict | None]] = {}
        self._restarted: dict[str, int] = {}  # This holds the generation that each of our restarts made.
        self._tried: dict[str, str] = {}  # This holds the version at which each restart was refused.
        self._given_up: dict[str, str] = {}

    async def judge(self, pod: Pod) -> Verdict | None:
        """Return the verdict on the pod's Deployment, or None if the pod is simply evicted. Nothing is changed."""
        if not (deployment := await self._opted_in(pod)):
            return None
        at, version, verdict = self._verdicts.get(deployment.full_name, (0, "", None))
        if version != deployment.version or time.monotonic() > at + VERDICT_AGE:
            verdict = None
            if await self._needs_surge(deployment, pod):
                verdict = Verdict(deployment=deployment, obstacle=await self._obstacle(deployment, pod))
            self._verdicts[deployment.full_name] = (time.monotonic(), deployment.version, verdict)
        return verdict

    async def awaited(self, pods: Sequence[Pod], *, out_of_time: bool) -> dict[str, str]:
        """Map the UID of each pod that must wait for its replacement to the reason."""
        waiting = {}
        for pod in pods:
            if verdict := await self.judge(pod):
                name, obstacle = verdict.deployment.full_name, verdict.obstacle
                if obstacle := obstacle or ("no new pod got Ready in time" if out_of_time else None):
                    self.notes[name] = f"Deployment {name} is drained without a surge: {obstacle}"
                else:
                    waiting[pod.uid] = f"Deployment {name} is starting its replacement"
        return waiting

    async def start(self, pod: Pod) -> None:
        if not (verdict := await self.judge(pod)):
            return
        deployment = verdict.deployment
        under_way = deployment.rolling or deployment.restarted_at != pod.restarted_at
        name = deployment.full_name
        if under_way or self._tried.get(name) == deployment.version:
            return
        if name in self._restarted:
            # The restart is over but the pod is here: it was scheduled back, or someone undid the restart.
            if deployment.generation >= self._restarted[name]:
                self._give_up(name, "a restart did not move it off the node")
            return
        template = {"metadata": {"annotations": {RESTART_ANNOTATION: datetime.now(UTC).isoformat()}}}
        patch = {"metadata": {"resourceVersion": deployment.version}, "spec": {"template": template}}
        try:
            patched = await self._cluster.api.call("PATCH", deployment.path, patch)
        except Denied as denied:
            self._cluster.restarting.turn_off(denied)
            self._verdicts.clear()
        except Refused as refused:
            if refused.code == 429 or refused.code >= 500:
                return  # The next pass tries again.
            self._tried[name] = deployment.version
            # A 404 or a 409 only means that the Deployment has changed, which the next pass will see.
            if refused.code not in (404, 409):
                self._give_up(name, f"its restart was refused ({refused.message})")
        else:
            self._restarted[name] = patched["metadata"]["generation"]
            self._cluster.restarting.works()
            log.info("deployment restarted for a surge", deployment=name)

    def _give_up(self, name: str, why: str) -> None:
        self._given_up[name] = why
        self._verdicts.pop(name, None)

    async def _opted_in(self, pod: Pod) -> Deployment | None:
        if not (self._policy.with_surge and pod.deployment and await self._cluster.load_deployments()):
            return None
        deployment = next(iter(self._cluster.deployments.under(f"{pod.namespace}/{pod.deployment}")), None)
        choices = (pod.surges, deployment and deployment.opts_in, self._policy.surge_all)
        return deployment if next(choice for choice in choices if choice is not None) else None

    async def _needs_surge(self, deployment: Deployment, pod: Pod) -> bool:
        if any(
            budget.never_allows and budget.covers(pod)
            for budget in self._cluster.budgets.under(pod.namespace)
        ):
            return True
        cordoned = {node.name for node in self._cluster.nodes.all() if node.unschedulable} | set(
            self._leaving
        )
        path = f"/api/v1/namespaces/{pod.namespace}/pods"
        serving = [
            sibling
            async for page in self._cluster.api.pages(path, labelSelector=deployment.selector)
            for sibling in map(parse_pod, page["items"])
            if sibling.ready and not sibling.terminating
        ]
        return bool(serving) and all(sibling.node in cordoned for sibling in serving)

    async def _obstacle(self, deployment: Deployment, pod: Pod) -> str | None:
        if not self._cluster.restarting.worth_trying:
            return "we may not patch Deployments"
        if deployment.full_name in self._given_up:
            return self._given_up[deployment.full_name]
        if deployment.obstacle or deployment.stalled:
            return deployment.obstacle or "its rollout has passed its progress deadline"
        for name in pod.claims:
            claim = (
                None
                if name.startswith(f"{pod.name}-")
                else await self._cluster.read_claim(pod.namespace, name)
            )
            if claim and not {"ReadWriteMany", "ReadOnlyMany"} & set(claim["spec"]["accessModes"]):
                return f"its volume {name} is ReadWriteOnce"
        return None
