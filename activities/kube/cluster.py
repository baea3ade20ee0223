"""Holds one worker's informers, which all of its terminations share."""

import asyncio
from collections.abc import Mapping
from typing import Any

from activities.kube.api import Json, KubeApi
from activities.kube.arrivals import Arrivals
from activities.kube.deployments import parse_deployment
from activities.kube.informer import Informer
from activities.kube.nodes import Node, parse_node
from activities.kube.pods import Pod, parse_budget, parse_pod
from activities.model.errors import Denied, Unavailable
from activities.model.identity import NodeRef
from activities.model.values import Value
from activities.runtime.features import Feature


class Attachment(Value):
    node: str
    volume: str


def _parse_attachment(body: Mapping[str, Any]) -> Attachment:
    volume = body["spec"]["source"].get("persistentVolumeName", "")
    return Attachment(node=body["spec"]["nodeName"], volume=volume)


class Cluster:
    def __init__(self, api: KubeApi, *, with_surge: bool = True) -> None:
        """`with_surge` starts the Deployment informer at once. Otherwise its first use starts it."""
        self.api = api
        self.arrivals = Arrivals(self.node_of)
        self._deployments_wanted = asyncio.Event()
        if with_surge:
            self._deployments_wanted.set()
        self.restarting = Feature("restart-deployments")
        self.deleting_pods = Feature("delete-pods")
        self.deleting_nodes = Feature("delete-nodes")
        self.reading_claims = Feature("read-claims")
        self._watching_pods = Feature("watch-pods")
        self.nodes = Informer(
            api,
            "/api/v1/nodes",
            parse_node,
            lambda node: node.instance_id,
            watching=Feature("watch-nodes"),
            poll_interval=30,
        )
        self.budgets = Informer(
            api,
            "/apis/policy/v1/poddisruptionbudgets",
            parse_budget,
            lambda budget: budget.namespace,
            watching=Feature("watch-budgets"),
            poll_interval=30,
            optional=Feature("read-budgets"),
        )
        self.attachments = Informer(
            api,
            "/apis/storage.k8s.io/v1/volumeattachments",
            _parse_attachment,
            lambda attachment: attachment.node,
            watching=Feature("watch-volumes"),
            poll_interval=5,
            optional=Feature("read-volumes"),
        )
        self.deployments = Informer(
            api,
            "/apis/apps/v1/deployments",
            parse_deployment,
            lambda deployment: deployment.full_name,
            watching=Feature("watch-deployments"),
            poll_interval=10,
            optional=Feature("read-deployments"),
        )

    async def run(self) -> None:
        await asyncio.gather(
            self.nodes.run(), self.budgets.run(), self.attachments.run(), self._run_deployments()
        )

    async def _run_deployments(self) -> None:
        await self._deployments_wanted.wait()
        await self.deployments.run()

    async def load_deployments(self) -> bool:
        """Start the Deployment informer if need be, and wait for its first listing. Return False if denied.

        A run keeps the policy that it began with, so it can want a surge from a worker that has surge off.
        """
        self._deployments_wanted.set()
        if not self.deployments.loaded:
            try:
                await self.deployments.ready()
            except Unavailable:
                if not self.deployments.denied:
                    raise
        return not self.deployments.denied

    async def read_node(self, ref: NodeRef) -> Node | None:
        """Read the Node from the API server. Return None if it is gone, or if another Node has its name."""
        body = await self.api.find(ref.path)
        return parse_node(body) if body and body["metadata"]["uid"] == ref.uid else None

    async def read_claim(self, namespace: str, name: str) -> Json | None:
        """Return the PersistentVolumeClaim, or None if it does not exist or may not be read.

        `reading_claims` tells the two cases apart.
        """
        try:
            claim = await self.api.find(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}")
        except Denied as denied:
            self.reading_claims.turn_off(denied)
            return None
        self.reading_claims.works()
        return claim

    def is_draining(self, instance_id: str) -> bool:
        """Return whether one of our runs has cordoned the instance's Node, for a termination or by hand."""
        node = self.node_of(instance_id)
        return node is not None and node.record is not None and node.unschedulable

    is_doomed = is_draining  # Version 1 released the method under this name.

    async def probe(self) -> None:
        await self.api.call("GET", "/api/v1/nodes", limit=1)

    def node_of(self, instance_id: str) -> Node | None:
        """Return the instance's Node. If it has registered under two names, prefer the Ready one, then the newer."""
        return max(self.nodes.under(instance_id), key=lambda n: (n.ready == "True", n.created), default=None)

    def pods_on(self, node: NodeRef) -> Informer[Pod]:
        return Informer(
            self.api,
            "/api/v1/pods",
            parse_pod,
            lambda pod: pod.namespace,
            watching=self._watching_pods,
            poll_interval=1,
            field_selector=f"spec.nodeName={node.name}",
        )

    def kubelet_is_dead(self, ref: NodeRef) -> bool:
        """Return whether the Node's kubelet has stopped reporting while most others are Ready.

        When most nodes are silent, the network is the likelier fault, and their pods are probably still running.
        """
        node = self.nodes.get(ref.uid)
        if node is None or node.ready != "Unknown":
            return False
        others = [other for other in self.nodes.all() if other.uid != ref.uid and other.record is None]
        return 2 * sum(other.ready == "True" for other in others) > len(others)
