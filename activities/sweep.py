"""Finds instances that wait on a hook of ours with no run that knows of it, and starts one."""

import time
from typing import Protocol

import structlog
from prometheus_client import Counter
from temporalio import activity

from activities.aws.clients import Aws, AwsError, pages
from activities.aws.hooks import TERMINATING, HookDefinition, Hooks
from activities.aws.queue import Queue
from activities.errors import Denied
from activities.features import Feature
from activities.notices import Cause, Hook, Notice
from activities.ownership import Identifier

log = structlog.get_logger()

SWEPT = Counter("lifecycle_manager_swept_hooks", "Open hooks that the sweep found with no run")
# The transitions that an instance may be waiting on in each state. One that enters a warm pool may be either
# new or scaled in.
WAITS_ON = {
    "Terminating:Wait": (TERMINATING,),
    "Warmed:Terminating:Wait": (TERMINATING,),
    "Warmed:Pending:Wait": (TERMINATING,),
}


class Runs(Protocol):
    def run_id(self, notice: Notice) -> str: ...
    async def open_run_ids(self) -> set[str]: ...
    async def has_heard(self, notice: Notice) -> bool: ...
    async def hand_over(self, notice: Notice) -> None: ...


class SweepActivities:
    def __init__(self, aws: Aws, queue: Queue, hooks: Hooks, identifier: Identifier, runs: Runs) -> None:
        self._aws = aws
        self._queue = queue
        self._hooks = hooks
        self._identifier = identifier
        self._runs = runs
        self._sweeping = Feature("sweep")
        self._dating = Feature("read-scaling-activities")
        self._tracing = Feature("read-subscriptions")

    @activity.defn
    async def sweep(self, _: None) -> list[str]:
        try:
            waiting = [
                (item["InstanceId"], item["AutoScalingGroupName"], item["LifecycleState"])
                async for page in pages(self._aws.call, "autoscaling", "describe_auto_scaling_instances")
                for item in page["AutoScalingInstances"]
                if item["LifecycleState"] in WAITS_ON
            ]
        except Denied as denied:
            self._sweeping.turn_off(denied)
            return []
        self._sweeping.works()
        running = await self._runs.open_run_ids() if waiting else set()
        found = []
        for instance_id, group, state in waiting:
            notices = await self._possible_notices(instance_id, group, state)
            for notice in notices:
                # With one hook, an open run can only be about it. That spares a query for each in a burst.
                is_running = self._runs.run_id(notice) in running
                if is_running and (len(notices) == 1 or await self._runs.has_heard(notice)):
                    continue
                if await self._adopt(notice):
                    found.append(instance_id)
        return found

    async def _possible_notices(self, instance_id: str, group: str, state: str) -> list[Notice]:
        return [
            Notice(
                cause=Cause.HOOK,
                instance_id=instance_id,
                time=time.time(),
                hook=Hook(group=group, name=hook.name),
                may_return=state == "Warmed:Pending:Wait",
            )
            for hook in (await self._hooks.of_group(group)).values()
            if hook.transition in WAITS_ON[state] and await self._is_ours(hook)
        ]

    async def _adopt(self, notice: Notice) -> bool:
        if not (await self._identifier.identify(notice.instance_id, [notice])).ours:
            return False
        # No Describe call says which of its hooks an instance waits on. A heartbeat does.
        if not (await self._hooks.heartbeat(notice)).open:
            return False
        await self._runs.hand_over(notice.model_copy(update={"time": await self._began(notice)}))
        log.warning("the sweep found a hook with no run", instance=notice.instance_id, hook=notice.title)
        SWEPT.inc()
        return True

    async def _is_ours(self, hook: HookDefinition) -> bool:
        if hook.target and ":sqs:" in hook.target:  # Another queue has its own reader, whatever the name.
            return self._queue.has_arn(hook.target)
        return self._identifier.scope.names_hook(hook.name) or await self._reaches_our_queue(hook.target)

    async def _reaches_our_queue(self, topic: str | None) -> bool:
        if not topic or not self._tracing.worth_trying:
            return False
        try:
            async for page in pages(self._aws.call, "sns", "list_subscriptions_by_topic", TopicArn=topic):
                self._tracing.works()
                if any(self._queue.has_arn(item["Endpoint"]) for item in page["Subscriptions"]):
                    return True
        except Denied as denied:
            self._tracing.turn_off(denied)
        except AwsError as error:
            if error.code != "NotFound":
                raise
        return False

    async def _began(self, notice: Notice) -> float:
        """The start of its scaling activity, which is never later than the hook's own."""
        assert notice.hook
        try:
            async for page in pages(
                self._aws.call,
                "autoscaling",
                "describe_scaling_activities",
                AutoScalingGroupName=notice.hook.group,
            ):
                self._dating.works()
                unfinished = [item for item in page["Activities"] if "EndTime" not in item]
                for item in unfinished:
                    if notice.instance_id in item.get("Description", ""):
                        return float(item["StartTime"].timestamp())
                if page["Activities"] and not unfinished:  # Those in progress are listed first.
                    break
        except Denied as denied:
            self._dating.turn_off(denied)
        return notice.time
