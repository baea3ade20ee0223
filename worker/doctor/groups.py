"""For each group that has Nodes here: would we hear of a termination, and have time for it?"""

import asyncio
from collections.abc import Sequence

from activities.aws.clients import Aws
from activities.aws.hooks import Hooks
from activities.aws.instances import Instances
from activities.aws.queue import Queue
from activities.hooks.definitions import HookedGroup
from activities.hooks.plan import declared_for
from activities.kube.api import KubeApi
from activities.kube.nodes import parse_node
from activities.ownership import Scope
from activities.policy import has_tag, policy_for
from worker.doctor.arrival import Arrives, Tracer
from worker.doctor.findings import Finding, warning
from worker.doctor.verdicts import NodeGroup, RoutedHook, judge_group
from worker.settings import Settings


async def find_node_groups(api: KubeApi, aws: Aws, managed_tag: str | None) -> list[NodeGroup]:
    listed = [parse_node(item) async for page in api.pages("/api/v1/nodes") for item in page["items"]]
    nodes, instances = [node for node in listed if node.instance_id], Instances(aws)
    described = await asyncio.gather(*(instances.describe(node.instance_id) for node in nodes))
    groups = {
        instance.group: NodeGroup(name=instance.group, tags=instance.tags, eks_managed=node.eks_managed)
        for node, instance in zip(nodes, described, strict=True)
        if instance and instance.group and (not managed_tag or has_tag(instance.tags, managed_tag))
    }
    return [groups[name] for name in sorted(groups)]


async def check_groups(
    aws: Aws, queue: Queue, settings: Settings, groups: Sequence[NodeGroup]
) -> list[Finding]:
    if not groups:
        text = f"no Node here belongs to an Auto Scaling group in {queue.region}"
        return [warning("groups", text, "check --region, --managed-tag and the Kubernetes context")]
    partition = (await aws.call("sts", "get_caller_identity"))["Arn"].split(":")[1]
    tracer = Tracer(aws, queue, f"arn:{partition}:sqs:{queue.region}:{queue.account}:{queue.name}")
    hooks, instances, scope = Hooks(aws), Instances(aws), Scope(hook_names=settings.hook_name)
    findings = []
    for group in groups:
        own_tags = await instances.group_tags(group.name) if any(r.tags for r in settings.groups) else None
        tags = group.tags if own_tags is None else own_tags
        declared = declared_for(HookedGroup(name=group.name, tags=tags), settings.groups)
        defined = await hooks.of_group(group.name)
        routed = [
            RoutedHook(
                definition=hook,
                is_claimed=scope.names_hook(name) or (name in declared and declared[name].answer),
                by_target=(by_target := await tracer.by_target(hook.target)),
                by_events=Arrives.NO
                if by_target == Arrives.YES
                else await tracer.by_events(group.name, hook),
            )
            for name, hook in defined.items()
        ]
        findings += judge_group(
            group, routed, queue.name, policy_for(settings, settings.groups, group.name, tags)
        )
        if missing := [name for name, hook in declared.items() if hook.is_managed and name not in defined]:
            text = f"it lacks the declared {', '.join(missing)}"
            findings.append(
                warning(f"group {group.name}", text, "lifecycle-manager hooks apply --config FILE")
            )
    return findings
