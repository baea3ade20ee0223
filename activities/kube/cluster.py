"""One worker's view of the cluster, shared by all of its terminations."""

import asyncio
from collections.abc import Mapping
from typing import Any

from activities.kube.api import Json, KubeApi
from activities.kube.arrivals import Arrivals
from activities.kube.deployments import parse_deployment
from activities.kube.informer import Informer
from activities.kube.nodes import Node, parse_node
from activities.kube.pods import Pod, parse_budget, parse_pod
from activities.model.errors import Denied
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
        self.api = api
        self.arrivals = Arrivals(self.node_of)
        self._with_surge = with_surge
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
        surge = [self.deployments.run()] if self._with_surge else []
        await asyncio.gather(self.nodes.run(), self.budgets.run(), self.attachments.run(), *surge)

    async def read_claim(self, namespace: str, name: str) -> Json | None:
        """None if there is no such claim or, as `reading_claims` then shows, we may not read it."""
        try:
            claim = await self.api.find(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}")
        except Denied as denied:
            self.reading_claims.turn_off(denied)
            return None
        self.reading_claims.works()
        return claim

    def is_doomed(self, instance_id: str) -> bool:
        node = self.node_of(instance_id)
        return node is not None and node.record is not None and node.unschedulable

    async def probe(self) -> None:
        await self.api.call("GET", "/api/v1/nodes", limit=1)

    def node_of(self, instance_id: str) -> Node | None:
        """An instance that registered under two names has two Nodes, of which the older is stale."""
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
        """When most nodes are silent, the fault is more likely the network's, and their pods still run."""
        node = self.nodes.get(ref.uid)
        if node is None or node.ready != "Unknown":
            return False
        others = [other for other in self.nodes.all() if other.uid != ref.uid and other.record is None]
        return 2 * sum(other.ready == "True" for other in others) > len(others)
