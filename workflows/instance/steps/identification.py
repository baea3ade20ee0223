"""Finds out whether the instance is ours, which Node stands for it, and which settings apply."""

import asyncio

from temporalio import workflow

from activities.instance import InstanceActivities as Activities
from activities.model.identity import Identity, NodeRef
from activities.model.requests import InstanceRef, NodeSearch
from workflows.core.control import Ended
from workflows.core.run import Run
from workflows.instance.notifier import Notifier
from workflows.instance.timeline import Timeline
from workflows.instance.waits import outcome, until
from workflows.runtime.calls import Calls, cancel_and_wait, in_background
from workflows.runtime.contract import Result, Step

# An instance that has lost its Node gets only this long to register another, however young it is.
REJOIN_WAIT = 15.0


class Identification:
    def __init__(self, run: Run, calls: Calls, timeline: Timeline, notifier: Notifier) -> None:
        self._run = run
        self._events = run.events
        self._calls = calls
        self._timeline = timeline
        self._notifier = notifier
        self._group_lookup: asyncio.Task[None] | None = None

    async def identify(self) -> Identity:
        """Raises Ended unless the instance is ours."""
        events = self._events
        self._timeline.enter(Step.FIND_NODE)
        while True:
            seen = len(events.all)
            notices = tuple(item.notice for item in events.unanswered)
            request = InstanceRef(instance_id=self._timeline.instance_id, notices=notices)
            identity = await self._calls.try_here(Activities.identify, request)
            identity = identity or await self._calls.start(Activities.identify, request)
            if not events.ours:
                self._notifier.has_webhook = identity.notifies
            self._run.identified(identity)
            self._timeline.group, node = self._run.group, identity.node
            if identity.ours is None and not events.ours:
                node = await self._wait_for_proof(identity, seen)
            if identity.ours or events.ours or (identity.ours is None and node):
                self._found(node)
                events.take_ownership()
                if self._run.group_is_unknown:
                    self._group_lookup = self._group_lookup or in_background(self._look_up_group())
                return identity
            # An event that has joined meanwhile may show that the instance is ours, so ask again if one has.
            if len(events.all) == seen:
                raise Ended(Result.NOT_OURS)

    async def find_node(self, identity: Identity) -> None:
        """Waits for a young instance's Node to register."""
        if identity.is_down:
            self._run.went_down()
        if not self._run.current.node and self._run.control.allows(Step.FIND_NODE):
            self._found(await outcome(self._run.control, Step.FIND_NODE, self._search(identity)))

    async def look_up_node(self) -> NodeRef | None:
        """Returns the Node that stands for the instance now, and does not wait for one."""
        request = InstanceRef(instance_id=self._timeline.instance_id, notices=self._events.open)
        self._found((await self._calls.start(Activities.identify, request)).node)
        return self._run.current.node

    async def confirm_open(self) -> None:
        """Waits for an event to be confirmed, so that a stale message changes nothing. Raises Ended."""
        await until(self._run.control, self._timeline, Step.COMPLETE, lambda: bool(self._events.open))

    def _found(self, node: NodeRef | None) -> None:
        self._run.current.node = node
        if node:
            self._timeline.node = node.name

    async def _wait_for_proof(self, identity: Identity, seen: int) -> NodeRef | None:
        """Waits for the instance to appear as a Node of this cluster, which would make it ours."""
        search, control = self._search(identity), self._run.control
        await workflow.wait_condition(
            lambda: search.done() or len(self._events.all) > seen or control.interrupts(Step.FIND_NODE)
        )
        return await cancel_and_wait(search)

    def _search(self, identity: Identity) -> workflow.ActivityHandle[NodeRef | None]:
        join_by = (
            min(identity.join_by, workflow.time() + REJOIN_WAIT) if self._timeline.node else identity.join_by
        )
        search = NodeSearch(instance_id=self._timeline.instance_id, join_by=join_by)
        return self._calls.start(Activities.find_node, search, long=True)

    async def _look_up_group(self) -> None:
        """Runs beside a Spot drain that could not wait for EC2, until EC2 answers or a hook names the group."""
        while self._run.group_is_unknown:
            if identity := await self._ask_for_group():
                self._run.found_group(identity)
                self._timeline.group = self._run.group
                self._timeline.note(f"the instance's group is now known: {self._run.group or 'it has none'}")

    async def _ask_for_group(self) -> Identity | None:
        # The request leaves out the reclaim, because `identify` would answer that one without waiting for EC2.
        seen, hooks = len(self._events.all), (i.notice for i in self._events.all if i.notice.hook)
        request = InstanceRef(instance_id=self._timeline.instance_id, notices=tuple(hooks))
        handle = self._calls.start(Activities.identify, request, "look up the group")
        await workflow.wait_condition(
            lambda: handle.done() or len(self._events.all) > seen or not self._run.group_is_unknown
        )
        return await cancel_and_wait(handle)
