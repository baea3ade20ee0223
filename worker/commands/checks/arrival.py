"""Follows a hook's notification, to see whether it arrives in our queue."""

from enum import Enum, auto

from activities.aws.clients import Aws, Reply
from activities.aws.eventbridge import ACTIONS, rules_to
from activities.aws.policies import as_sequence
from activities.aws.queue import Queue
from activities.aws.topics import is_subscribed
from activities.model.errors import Denied
from activities.model.hooks import HookDefinition


class Arrives(Enum):
    YES = auto()
    NO = auto()
    UNKNOWN = auto()  # A permission that is needed to find out is missing.


def brings_hook(pattern: Reply, group: str, hook: HookDefinition) -> bool:
    """Whether an EventBridge pattern matches the hook. A condition such as a prefix is assumed to match."""

    def admits(condition: object, value: str) -> bool:
        return condition is None or any(isinstance(x, dict) or x == value for x in as_sequence(condition))

    return (
        admits(pattern.get("source"), "aws.autoscaling")
        and admits(pattern.get("detail-type"), ACTIONS[hook.transition])
        and admits(pattern.get("detail", {}).get("AutoScalingGroupName"), group)
        and admits(pattern.get("detail", {}).get("LifecycleHookName"), hook.name)
    )


class Tracer:
    def __init__(self, aws: Aws, queue: Queue, queue_arn: str) -> None:
        self._aws = aws
        self._queue = queue
        self._queue_arn = queue_arn
        self._topics: dict[str, Arrives] = {}
        self._rules: dict[str, Reply] | None = None

    async def by_target(self, target: str | None) -> Arrives:
        if not target or ":sns:" not in target:
            return Arrives.YES if self._queue.has_arn(target) else Arrives.NO
        if target not in self._topics:
            self._topics[target] = await self._by_topic(target)
        return self._topics[target]

    async def by_events(self, group: str, hook: HookDefinition) -> Arrives:
        try:
            if self._rules is None:
                self._rules = await rules_to(self._aws, self._queue_arn)
        except Denied:
            return Arrives.UNKNOWN
        return (
            Arrives.YES
            if any(brings_hook(each, group, hook) for each in self._rules.values())
            else Arrives.NO
        )

    async def _by_topic(self, topic: str) -> Arrives:
        try:
            return Arrives.YES if await is_subscribed(self._aws, self._queue, topic) else Arrives.NO
        except Denied:
            return Arrives.UNKNOWN
