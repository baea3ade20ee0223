"""Finds the Auto Scaling groups that have Nodes in this cluster."""

import asyncio

from activities.aws.clients import Aws
from activities.aws.instances import Instances
from activities.hooks.directory import InstanceDirectory
from activities.kube.api import KubeApi
from activities.kube.dns_matches import DnsMatches
from activities.kube.nodes import parse_node
from activities.model.policy import has_tag
from activities.model.values import Value


class NodeGroup(Value):
    name: str
    tags: dict[str, str] = {}  # These are the tags of one of the group's instances.
    eks_managed: bool = False


async def find_node_groups(
    api: KubeApi, aws: Aws, managed_tag: str | None, cluster_name: str | None = None
) -> list[NodeGroup]:
    listed = [parse_node(item) async for page in api.pages("/api/v1/nodes") for item in page["items"]]
    instances, matches = Instances(aws), DnsMatches(lambda _uid: True)
    matches.directory = InstanceDirectory(instances, cluster_name)
    await matches.match_nodes(listed)
    nodes = [node for node in map(matches.apply, listed) if node.instance_id]
    described = await asyncio.gather(*(instances.describe(node.instance_id) for node in nodes))
    groups = {
        instance.group: NodeGroup(name=instance.group, tags=instance.tags, eks_managed=node.eks_managed)
        for node, instance in zip(nodes, described, strict=True)
        if instance and instance.group and (not managed_tag or has_tag(instance.tags, managed_tag))
    }
    return [groups[name] for name in sorted(groups)]
