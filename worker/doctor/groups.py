"""For each group that has Nodes here: would we hear of a termination, and have time for it?"""

import asyncio
import math
import shlex
from collections.abc import Sequence

from activities.aws.clients import Aws
from activities.aws.hooks import TERMINATING, HookDefinition, Hooks
from activities.aws.instances import Instances
from activities.aws.queue import Queue
from activities.hooks.groups import Group
from activities.hooks.plan import declared_for
from activities.kube.api import KubeApi
from activities.kube.nodes import parse_node
from activities.ownership import Scope
from activities.policy import has_tag, policy_for
from activities.values import Value, spell_duration
from worker.doctor.findings import Finding, failed, ok, warning
from worker.doctor.routes import Arrives, Routes
from worker.settings import Settings

LONGEST_GLOBAL_TIMEOUT = 48 * 3600


class NodeGroup(Value):
    name: str
    tags: dict[str, str] = {}  # Those of one of its instances.
    eks_managed: bool = False


class RoutedHook(Value):
    definition: HookDefinition
    is_claimed: bool  # By its name or in the settings file, as one that EventBridge brings has to be.
    by_target: Arrives = Arrives.NO
    by_events: Arrives = Arrives.NO

    @property
    def arrives(self) -> Arrives:
        ways = {self.by_target}
        # Another queue has its own reader, whatever the hook's name.
        if self.is_claimed and ":sqs:" not in (self.definition.target or ""):
            ways.add(self.by_events)
        return next(way for way in (Arrives.YES, Arrives.UNKNOWN, Arrives.NO) if way in ways)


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
    routes = Routes(aws, queue, f"arn:{partition}:sqs:{queue.region}:{queue.account}:{queue.name}")
    hooks, instances, scope = Hooks(aws), Instances(aws), Scope(hook_names=settings.hook_name)
    findings = []
    for group in groups:
        own_tags = await instances.group_tags(group.name) if any(r.tags for r in settings.groups) else None
        tags = group.tags if own_tags is None else own_tags
        declared = declared_for(Group(name=group.name, tags=tags), settings.groups)
        routed = [
            RoutedHook(
                definition=hook,
                is_claimed=scope.names_hook(name) or (name in declared and declared[name].answer),
                by_target=(by_target := await routes.by_target(hook.target)),
                by_events=Arrives.NO if by_target == Arrives.YES else await routes.by_events(group.name),
            )
            for name, hook in (await hooks.of_group(group.name)).items()
            if hook.transition == TERMINATING
        ]
        limit = policy_for(settings, settings.groups, group.name, tags).max_time_to_process
        findings += judge_group(group, routed, queue.name, limit)
    return findings


def judge_group(
    group: NodeGroup, hooks: Sequence[RoutedHook], queue: str, time_limit: float
) -> list[Finding]:
    check = f"group {group.name}"
    if ours := [hook for hook in hooks if hook.arrives != Arrives.NO]:
        return [finding for hook in ours for finding in _judge_ours(check, hook, time_limit)]
    enroll = (
        f"lifecycle-manager enroll --queue-name {queue} --notification-role-name ROLE"
        f" --target-scaling-groups {shlex.quote(group.name)}"
    )
    if claimed := [hook for hook in hooks if hook.is_claimed]:
        return [_misrouted(check, hook.definition, queue, enroll) for hook in claimed]
    if group.eks_managed:
        return [ok(check, "it has no hook of ours, and EKS drains its managed node groups itself")]
    if not hooks:
        return [failed(check, "it has no termination hook, so its nodes go without a drain", enroll)]
    others = ", ".join(
        f"{hook.definition.name} (to {hook.definition.target or 'EventBridge'})" for hook in hooks
    )
    fix = f"claim one that EventBridge brings with --hook-name, or add ours: {enroll}"
    return [failed(check, f"none of its termination hooks is ours: {others}", fix)]


def _misrouted(check: str, hook: HookDefinition, queue: str, enroll: str) -> Finding:
    if not hook.target:
        text = f"its hook {hook.name} has no target, and no EventBridge rule sends it to {queue}"
        return failed(check, text, f"lifecycle-manager enroll --queue-name {queue} --with-events")
    text = f"its hook {hook.name} is routed to {hook.target}, which does not lead to {queue}"
    is_topic = ":sns:" in hook.target
    return failed(check, text, f"subscribe {queue} to that topic" if is_topic else f"{enroll} --overwrite")


def _judge_ours(check: str, routed: RoutedHook, time_limit: float) -> list[Finding]:
    hook, findings = routed.definition, []
    if routed.arrives == Arrives.UNKNOWN:
        is_topic = routed.by_target == Arrives.UNKNOWN
        grant = (
            "sns:ListSubscriptionsByTopic"
            if is_topic
            else "events:ListRuleNamesByTarget, events:DescribeRule"
        )
        findings.append(
            warning(check, f"cannot tell whether {hook.name} reaches our queue", f"grant {grant}")
        )
    if hook.global_timeout < time_limit:
        text = (
            f"AWS ends {hook.name} after {spell_duration(hook.global_timeout)}, before --max-time-to-process"
            f" ({spell_duration(time_limit)}), so budgets may be overridden early"
        )
        fix = "lower --max-time-to-process"
        if time_limit <= LONGEST_GLOBAL_TIMEOUT:  # It is 100 heartbeat timeouts.
            fix = f"raise the hook's heartbeat timeout to {max(30, math.ceil(time_limit / 100))}s, or {fix}"
        findings.append(warning(check, text, fix))
    text = f"{hook.name} reaches our queue and can hold an instance for {spell_duration(hook.global_timeout)}"
    return findings or [ok(check, text)]
