"""The steps that a launch and a termination have in common."""

import hashlib
from typing import Any

from temporalio import workflow

from activities.instance import Completion
from activities.instance import InstanceActivities as Activities
from activities.model.hooks import HookResult
from activities.model.identity import Identity, NodeRef
from activities.model.requests import GateCall, InstanceRef, NodeSearch
from workflows.instance.control import Ended
from workflows.instance.heartbeats import Received
from workflows.instance.state import RunState
from workflows.runtime.calls import cancel_and_wait
from workflows.runtime.contract import ABANDONS, UNTOUCHED, Result, Step


class Pass:
    """One pass over the steps. A notice that joins too late for a pass gets a new one."""

    abandons: tuple[Result, ...] = ABANDONS

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._instance_id = run.journal.instance_id
        self._began = workflow.time()
        self._node: NodeRef | None = None
        run.control.begin_pass()
        # Or a drain on a recommendation could use up the time limit of the termination that follows.
        run.clocks.spent = run.clocks.spent.model_copy(update={"work": 0})

    async def gates(self, step: Step) -> None:
        run = self._run
        for gate in [gate for gate in run.gates if gate.when == step]:
            # The first notice names this life of the instance, whichever run or retry makes the call.
            key = hashlib.sha256(f"{run.notices.all[0].notice.key}/{gate.name}".encode()).hexdigest()[:32]
            passed = await self._call_gate(step, GateCall(gate=gate, key=key, **self._terms()))
            run.gates.remove(gate)
            if not passed and gate.on_failure == "abandon":
                raise Ended(Result.GATE_FAILED)

    async def wait_while_held(self) -> None:
        run = self._run
        run.journal.enter(Step.COMPLETE)
        await run.control.until(Step.COMPLETE, lambda: not run.control.held)

    async def complete(self, result: Result | None) -> None:
        """With no result, nothing is answered: the next pass does that."""
        run = self._run
        if result is None:
            return
        run.control.answering = answering = run.control.answered_by(result)
        subject = self._subject()
        if result not in UNTOUCHED:
            run.journal.enter(Step.COMPLETE)
            await workflow.wait_condition(lambda: all(item.state != "new" for item in answering))
            for item in answering:
                if item.notice.hook and item.state == "open":
                    await self._answer(item, subject, result)
        for item in answering:
            item.state = "closed"
        if result in self.abandons:
            run.notices.doubt_open_hooks()
        if result not in UNTOUCHED or run.journal.result is None:
            run.journal.result = result
        if not any(item.state == "open" for item in run.notices.unanswered):
            run.publicity.count(subject, run.journal.result, abandoned=run.journal.result in self.abandons)

    async def restore(self) -> None:
        run = self._run
        run.journal.enter(Step.RESTORE)
        subject = InstanceRef(instance_id=self._instance_id, node=self._node)
        run.journal.note(await run.calls.start(Activities.restore, subject))

    async def _answer(self, item: Received, subject: InstanceRef, result: Result) -> None:
        run, abandoned = self._run, result in self.abandons
        answer: HookResult = "ABANDON" if abandoned else "CONTINUE"
        # The last completion also counts the run, which saves an activity.
        is_last = run.notices.unanswered == [item]
        call = Completion(
            instance_id=self._instance_id,
            node=self._node,
            notice=item.notice,
            result=answer,
            tally=run.publicity.take_tally(subject, result, abandoned=abandoned) if is_last else None,
        )
        asked = workflow.time()
        accepted = await run.calls.start(Activities.complete, call, f"{item.notice.title}: {answer}")
        run.notices.completed(item, asked)
        ending = f"completed with {answer}" if accepted else f"had ended before it could get {answer}"
        run.journal.note(f"{item.notice.title} {ending}")

    async def _call_gate(self, step: Step, call: GateCall) -> bool:
        """False if it failed."""
        waited = await self._run.waits.run(step, Activities.gate, call)
        return waited is None or waited.end == "done"

    async def _claim_instance(self) -> Identity:
        """Starts the heartbeats. Raises Ended unless the instance is ours."""
        run = self._run
        run.journal.enter(Step.FIND_NODE)
        while True:
            seen = len(run.notices.all)
            notices = tuple(item.notice for item in run.notices.unanswered)
            subject = InstanceRef(instance_id=self._instance_id, notices=notices)
            identity = await run.calls.try_here(Activities.identify, subject)
            identity = identity or await run.calls.start(Activities.identify, subject)
            if not run.notices.ours:  # A run keeps the policy that it started with.
                run.adopt(identity)
            node = identity.node
            if identity.ours is None and not run.notices.ours:
                node = await self._await_first_sight(identity, seen)
            if identity.ours or run.notices.ours or (identity.ours is None and node):
                self._found(node)
                run.notices.take_ownership()
                return identity
            if len(run.notices.all) == seen:  # Otherwise the newcomer may show that it is ours.
                raise Ended(Result.NOT_OURS)

    async def _confirm_open(self) -> None:
        """Nothing is changed until a heartbeat has shown the hook to be open. Raises Ended if it is not."""
        await self._run.control.until(Step.COMPLETE, lambda: bool(self._run.notices.open))

    async def _await_first_sight(self, identity: Identity, seen: int) -> NodeRef | None:
        run, search = self._run, self._search(identity)
        await workflow.wait_condition(
            lambda: search.done() or len(run.notices.all) > seen or run.control.interrupts(Step.FIND_NODE)
        )
        return await cancel_and_wait(search)

    def _search(self, identity: Identity) -> workflow.ActivityHandle[NodeRef | None]:
        search = NodeSearch(instance_id=self._instance_id, join_by=identity.join_by)
        return self._run.calls.start(Activities.find_node, search, long=True)

    def _found(self, node: NodeRef | None) -> None:
        self._node = node
        if node:
            self._run.journal.node = node.name

    def _subject(self) -> InstanceRef:
        notices = self._run.notices
        return InstanceRef(
            instance_id=self._instance_id, node=self._node, notices=notices.open or (notices.all[0].notice,)
        )

    def _terms(self) -> dict[str, Any]:
        """What every timed step is told."""
        run = self._run
        return dict(self._subject()) | {
            "policy": run.clocks.policy,
            "group": run.journal.group,
            "since": self._began,
        }
