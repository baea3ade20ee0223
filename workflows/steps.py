"""The steps of a termination, one short method each. `Termination.run` gives their order."""

import asyncio

from temporalio import workflow

from activities.aws.deregistration import Membership
from activities.aws.hooks import HookResult
from activities.kube.nodes import NodeRef
from activities.ownership import Identity
from activities.requests import Deregistered, HookCall, NodeRemoval, NodeSearch, Subject, Work
from activities.termination import TerminationActivities as Activities
from workflows.calls import settle
from workflows.contract import Result, Step
from workflows.control import Ended
from workflows.state import RunState

ABANDONS = (Result.ABORTED, Result.TIMED_OUT)
UNTOUCHED = (Result.NOT_OURS, Result.GONE)


class Steps:
    """One pass over the steps. A notice that joins too late for a pass gets a new one."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._instance_id = run.journal.instance_id
        self._began = workflow.time()
        self._node: NodeRef | None = None
        self._may_evict = False
        self._may_return = False
        self._has_volumes = False
        self._memberships: tuple[Membership, ...] = ()
        self._recorder: asyncio.Task[None] | None = None
        self._hurried_deregistration: workflow.ActivityHandle[Deregistered] | None = None
        run.control.skipped, run.control.answering = set(), []

    async def find_node(self) -> NodeRef | None:
        """The Node to drain, once the instance is known to be ours and a hook of its to be open."""
        run = self._run
        run.journal.enter(Step.FIND_NODE)
        identity, node = await self._claim_instance()
        run.notices.take_ownership()
        if not node and not identity.is_down:
            node = await run.control.outcome(Step.FIND_NODE, self._search(identity))
        await run.control.until(Step.COMPLETE, lambda: bool(run.notices.open))
        self._node, run.journal.node = node, node.name if node else run.journal.node
        if identity.is_down:
            run.journal.note("the instance is already off, so there is nothing to drain")
        return None if identity.is_down else node

    async def cordon(self, node: NodeRef) -> None:
        run = self._run
        if not run.clocks.policy.patience:
            run.journal.note("cordon and drain are turned off by --drain-timeout or --drain-retries")
        elif run.control.allows(Step.CORDON):
            run.journal.enter(Step.CORDON)
            subject = Subject(instance_id=self._instance_id, node=node, notices=run.notices.open)
            exists = await run.control.outcome(
                Step.CORDON, run.calls.start(Activities.cordon, subject, node.name)
            )
            self._may_evict = bool(exists)
            if exists:
                self._recorder = asyncio.create_task(self._record_later_notices(subject))
            elif exists is not None:
                self._node = None

    async def wait_for_slot(self) -> None:
        if self._may_evict:
            await self._run.waits.get_slot(Step.DRAIN)

    async def deregister(self, node: NodeRef) -> None:
        run = self._run
        if not run.clocks.policy.with_deregister:
            return
        work, urgent = self._work(node), lambda: run.clocks.near_ceiling
        if done := await run.waits.run(Step.DEREGISTER, Activities.deregister, work, give_way=urgent):
            self._memberships = done.memberships
        elif run.control.allows(Step.DEREGISTER):  # There is no time to search first: the drain goes ahead.
            work = self._work(node, urgent=True)
            self._hurried_deregistration = run.calls.start(Activities.deregister, work, node.name, long=True)

    async def drain(self, node: NodeRef) -> None:
        if self._may_evict:
            drained = await self._run.waits.run(Step.DRAIN, Activities.drain, self._work(node))
            self._has_volumes = drained is not None and drained.has_volumes
        self._run.slot.free()

    async def wait_for_volumes(self, node: NodeRef) -> None:
        if self._has_volumes:
            await self._run.waits.run(Step.VOLUMES, Activities.wait_for_volumes, self._work(node))

    async def wait_for_balancers(self, node: NodeRef) -> None:
        run = self._run
        if self._hurried_deregistration:
            run.journal.enter(Step.BALANCERS)
            done = await run.control.outcome(Step.BALANCERS, self._hurried_deregistration)
            self._memberships, self._hurried_deregistration = done.memberships if done else (), None
        if self._memberships:
            await run.waits.run(Step.BALANCERS, Activities.wait_for_balancers, self._work(node))

    async def wait_while_held(self) -> None:
        run = self._run
        run.journal.enter(Step.COMPLETE)
        await run.control.until(Step.COMPLETE, lambda: not run.control.held)

    def result(self, node: NodeRef | None) -> Result:
        run = self._run
        if run.control.skipped or (node and not run.clocks.policy.patience):
            return Result.SKIPPED
        if not self._may_evict:
            return Result.NO_NODE
        return Result.FORCED if run.clocks.spent.forced else Result.DRAINED

    async def complete(self, result: Result) -> None:
        run = self._run
        run.slot.free()
        if self._hurried_deregistration:
            await settle(self._hurried_deregistration)
        run.control.answering = answering = run.control.answered_by(result)
        self._may_return = any(item.notice.may_return for item in run.notices.all)
        if result not in UNTOUCHED:
            run.journal.enter(Step.COMPLETE)
            await workflow.wait_condition(lambda: all(item.state != "new" for item in answering))
            answer: HookResult = "ABANDON" if result in ABANDONS else "CONTINUE"
            for item in answering:
                if item.notice.hook and item.state == "open":
                    call = HookCall(instance_id=self._instance_id, notice=item.notice, result=answer)
                    await run.calls.start(Activities.complete, call, f"{item.notice.title}: {answer}")
                    item.state = "closed"
                    run.journal.note(f"{item.notice.title} completed with {answer}")
        for item in answering:
            item.state = "closed"
        if result not in UNTOUCHED or run.journal.result is None:
            run.journal.result = result

    async def delete_node(self) -> None:
        run = self._run
        if self._recorder:
            self._recorder.cancel()
        if not self._node or run.notices.unanswered:
            return
        run.journal.enter(Step.DELETE_NODE)
        removal = NodeRemoval(instance_id=self._instance_id, node=self._node, keep=self._may_return)
        if not run.control.keep_node:
            handle = run.calls.start(Activities.delete_node, removal, self._node.name, long=True)
            await workflow.wait_condition(
                lambda: handle.done() or bool(run.notices.open) or run.control.keep_node
            )
            if (deleted := await settle(handle)) is not None:
                run.journal.note("the Node is deleted" if deleted else "the Node is kept")
                return
        if run.control.keep_node:
            await run.calls.start(Activities.delete_node, removal.model_copy(update={"keep": True}))

    async def _claim_instance(self) -> tuple[Identity, NodeRef | None]:
        """Raises Ended unless the instance is ours."""
        run = self._run
        while True:
            seen = len(run.notices.all)
            notices = tuple(item.notice for item in run.notices.unanswered)
            identity = await run.calls.start(
                Activities.identify, Subject(instance_id=self._instance_id, notices=notices)
            )
            if not run.notices.ours:  # A run keeps the policy that it started with.
                run.clocks.policy, run.journal.group = identity.policy, identity.group
            run.journal.node = identity.node.name if identity.node else run.journal.node
            if identity.ours or run.notices.ours:
                return identity, identity.node
            if identity.ours is None and (node := await self._await_first_sight(identity, seen)):
                return identity, node
            if len(run.notices.all) == seen:  # Otherwise the newcomer may show that it is ours.
                raise Ended(Result.NOT_OURS)

    async def _await_first_sight(self, identity: Identity, seen: int) -> NodeRef | None:
        run, search = self._run, self._search(identity)
        await workflow.wait_condition(
            lambda: search.done() or len(run.notices.all) > seen or run.control.interrupts(Step.FIND_NODE)
        )
        return await settle(search)

    def _search(self, identity: Identity) -> workflow.ActivityHandle[NodeRef | None]:
        search = NodeSearch(instance_id=self._instance_id, join_by=identity.join_by)
        return self._run.calls.start(Activities.find_node, search, long=True)

    async def _record_later_notices(self, recorded: Subject) -> None:
        """The lifeline learns of hooks from the Node."""
        notices = self._run.notices
        while True:
            await workflow.wait_condition(lambda: any(n not in recorded.notices for n in notices.open))  # noqa: B023
            recorded = recorded.model_copy(update={"notices": notices.open})
            await self._run.calls.start(Activities.cordon, recorded, "record a later notice")

    def _work(self, node: NodeRef, *, urgent: bool = False) -> Work:
        clocks = self._run.clocks
        return Work(
            instance_id=self._instance_id,
            node=node,
            policy=clocks.policy,
            limits=clocks.limits(held=False),
            spent=clocks.spent,
            since=self._began,
            urgent=urgent,
            memberships=self._memberships,
        )
