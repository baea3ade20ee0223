"""Which of a group's hooks are ours, for when there is no message to go by."""

from activities.aws.clients import Aws
from activities.aws.hooks import Hooks
from activities.aws.queue import Queue
from activities.aws.topics import is_subscribed
from activities.hooks.identifier import Identifier
from activities.model.errors import Denied
from activities.model.hooks import HookDefinition
from activities.runtime.features import Feature


class Routes:
    def __init__(self, aws: Aws, queue: Queue, hooks: Hooks, identifier: Identifier) -> None:
        self._aws = aws
        self._queue = queue
        self._hooks = hooks
        self._identifier = identifier
        self._tracing = Feature("read-subscriptions")

    async def our_hooks(self, group: str) -> list[HookDefinition]:
        return [
            hook for hook in (await self._hooks.of_group(group)).values() if await self._is_ours(group, hook)
        ]

    async def _is_ours(self, group: str, hook: HookDefinition) -> bool:
        if hook.target and ":sqs:" in hook.target:  # Another queue has its own reader, whatever the name.
            return self._queue.has_arn(hook.target)
        return await self._identifier.claims_hook(group, hook.name) or await self._reaches_our_queue(
            hook.target
        )

    async def _reaches_our_queue(self, topic: str | None) -> bool:
        if not topic or not self._tracing.worth_trying:
            return False
        try:
            reaches = await is_subscribed(self._aws, self._queue, topic)
        except Denied as denied:
            self._tracing.turn_off(denied)
            return False
        self._tracing.works()
        return reaches
