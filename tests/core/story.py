"""Keeps an account of what happened to one instance, and judges its run by that account alone."""

from dataclasses import dataclass, field

from activities.model.events import Cause, Hook, InstanceEvent
from activities.model.gates import GateStep
from activities.model.hooks import Beat, HookDefinition
from activities.model.identity import Identity, NodeRef
from activities.model.policy import Policy
from tests.core.driver import Clock, Driver
from workflows.core.maintenance import MaintenanceTimer
from workflows.core.termination import Fate
from workflows.runtime.contract import Result, SignalName, Step
from workflows.runtime.operator_signals import OperatorSignal

NODE = NodeRef(name="node", uid="1")
POLICY = Policy(capacity_wait=60, rebalance_drain=600)
HOOK = HookDefinition(global_timeout=3000)
GATES = (
    GateStep(name="first", when="before-drain", on_failure="abandon"),
    GateStep(name="last", when="after-drain", on_failure="abandon"),
    GateStep(name="optional", when="after-drain"),
)
MOST_TURNS_TO_END = 200


@dataclass(eq=False)
class Action:
    """A lifecycle action as AWS keeps it, with the signals that were sent while the run knew of it."""

    event: InstanceEvent
    is_open: bool = True
    answers: int = 0
    aborted: bool = False
    skips: set = field(default_factory=set)


class Story:
    """One instance, from its first event to the end of its run."""

    def __init__(self, gates, knows_group):
        self.clock, self.gates, self.knows_group = Clock(), gates, knows_group
        self.driver = Driver(self.clock, self._identity, self._observe)
        self.run = self.driver.run
        self.timer = MaintenanceTimer(self.clock, Clock())
        self.timer.lead = POLICY.maintenance_lead
        self.actions, self.windows, self.closed = [], {}, set()
        self.done = set()  # The steps and gates that have run to their end.
        self.is_down = self.was_forced = self.limit_ran_out = self.abort_was_sent = False
        self.has_reclaim = self.wants_replacing = self.timer_was_aborted = self.has_retired = False
        self.drained_by_hand = self.is_replaced = self.drain_began = False

    def send(self, cause, **fields):
        self.clock.time += 1
        event = InstanceEvent(cause=cause, instance_id="i-0123abcd", time=self.clock.time, **fields)
        self.has_reclaim |= event.reclaims
        self.drained_by_hand |= cause == Cause.MANUAL
        self.wants_replacing |= event.replace
        self.run.receive(event)
        return event

    def open_hook(self, name):
        if not any(action.is_open and action.event.hook.name == name for action in self.actions):
            hook = Hook(group="nodes", name=name, token=f"{len(self.actions):036}")
            self.actions.append(Action(self.send(Cause.HOOK, hook=hook)))

    def signal(self, name, step=None):
        shown = step or self.clock.step
        self.run.control.obey(OperatorSignal(name, step=step))
        if "no effect" in self.clock.notes[-1]:
            return
        is_answered = [item.notice for item in self.run.control.answering]
        for action in (each for each in self.actions if each.event not in is_answered):
            action.aborted |= name == SignalName.ABORT
            action.skips |= {shown} if name == SignalName.SKIP else set()
        if name == SignalName.ABORT:
            self.abort_was_sent, self.wants_replacing, self.drained_by_hand = True, False, False

    def heartbeat(self):
        for item in self.run.events.unanswered if self.run.events.ours else ():
            if item.notice.hook:
                self.run.events.record_heartbeat(
                    item, Beat(open=self._action(item.notice).is_open, definition=HOOK)
                )

    def finish(self, outcome="done"):
        activity = self.driver.running
        if outcome == "done" or (outcome == "failed" and activity.about.on_failure == "continue"):
            self.done.add(activity.about or activity.name)
        self.limit_ran_out |= outcome == "timed out"
        self.is_replaced |= activity.name == Fate.REPLACE.name
        self.driver.finish(outcome)

    def let_time_pass(self, seconds):
        """Stops at the first deadline, where the workflow's timer would wake the run."""
        moments = (moment + 0.01 for moment in self.run.clocks.moments if moment > self.clock.time)
        self.clock.time = min([self.clock.time + seconds, *moments])
        for item in self.run.events.unanswered:
            item.lapsed |= item.notice.cause == Cause.REBALANCE and seconds >= POLICY.rebalance_drain

    def health(self, arn, hours, is_closed):
        self.clock.time += 1
        cause, window = (
            Cause.MAINTENANCE_OVER if is_closed else Cause.MAINTENANCE,
            self.clock.time + hours * 3600,
        )
        self.timer.receive(
            InstanceEvent(
                cause=cause, instance_id="i-0123abcd", time=self.clock.time, deadline=window, event=arn
            )
        )
        self.windows[arn] = window
        self.closed |= {arn} if is_closed else set()

    def settle(self):
        if not self.has_retired and self.timer.result() == Result.REPLACED:
            self.has_retired, window = True, self.timer.upcoming[0].deadline
            assert not (self.timer_was_aborted or self.is_down)
            assert [window] == sorted(at for arn, at in self.windows.items() if arn not in self.closed)[:1]
            self.send(Cause.MANUAL, replace=True, deadline=window if window > self.clock.time + 60 else None)
        self.driver.advance()

    def play_to_the_end(self):
        """With every service answering, only a hold that has no deadline needs an operator."""
        for _ in range(MOST_TURNS_TO_END):
            self.settle()
            if self.driver.has_ended:
                return
            self.heartbeat()
            if self.driver.running:
                self.finish()
            elif self.run.control.held and self.run.events.ceiling is None and not self.is_down:
                self.signal(SignalName.RESUME)
            else:
                self.driver.advance()
                self.let_time_pass(0 if self.driver.running else 3600)
        raise AssertionError(f"the run does not end: {self.clock.notes[-5:]}")

    def check_the_end(self):
        assert [action.event.key for action in self.actions if action.is_open] == [], "a hook was left open"
        if self.was_forced:
            assert self.run.result not in (Result.DRAINED, Result.NO_NODE, Result.GONE)
        if self.run.result == Result.DRAINED:
            assert Step.DRAIN in self.done

    def _identity(self):
        events = [item.notice for item in self.run.events.unanswered]
        if self.knows_group or any(e.hook for e in events) or not any(e.reclaims for e in events):
            return self.full_identity()
        return Identity(ours=True, node=NODE, group_is_unknown=True)

    def full_identity(self):
        return Identity(ours=True, node=NODE, group="nodes", policy=POLICY, gates=self.gates)

    def _action(self, event):
        return next(action for action in self.actions if action.event.hook.token == event.hook.token)

    def _observe(self, what, detail):
        if what == "answer":
            self._check_answer(self._action(detail[0]), detail[1])
        elif what == "result":
            self._check_result(detail)
        elif what == "fate":
            self._check_fate(detail)
        elif detail.name == Step.DRAIN:
            self.drain_began = True
            assert not any(action.aborted and action.is_open for action in self.actions), (
                "evicting after abort"
            )

    def _check_answer(self, action, word):
        action.answers += 1
        assert action.answers == 1, "a hook was answered twice"
        if word == "CONTINUE":
            assert not action.aborted
            assert [g.name for g in self.gates if g not in self.done and g.when not in action.skips] == []
            is_excused = self.is_down or {Step.CORDON, Step.DRAIN} & action.skips
            assert Step.DRAIN in self.done or is_excused, "CONTINUE with pods on the node"
            if not (is_excused or self.run.clocks.near_ceiling or self.has_reclaim):
                assert {Step.VOLUMES, Step.DEREGISTER} <= self.done | action.skips
                assert Step.BALANCERS in self.done or {Step.DEREGISTER, Step.BALANCERS} & action.skips
        else:
            is_excused = self.is_down or action.aborted or self.run.clocks.near_ceiling
            is_skipped = {Step.CORDON, Step.DRAIN} & set().union(
                *(item.skips for item in self.run.events.all)
            )
            assert self.drain_began or is_excused or is_skipped, "ABANDON with pods that had no SIGTERM"
        for ended in self.actions if word == "ABANDON" else [action]:
            ended.is_open = False

    def _check_result(self, result):
        if result == Result.ABORTED and self.has_reclaim:
            assert self.abort_was_sent, "only an operator's abort may leave a reclaimed instance undrained"
        if result == Result.TIMED_OUT and self.run.clocks.at_ceiling and self.run.current.drained:
            assert self.limit_ran_out or self.clock.step == Step.AFTER_DRAIN, "a drained node timed out"

    def _check_fate(self, fate):
        goes = self.is_down or self.is_replaced or self.has_reclaim or self.actions
        assert fate != Fate.DELETE or goes
        assert fate != Fate.RESTORE or not (self.is_down or self.is_replaced)
        assert fate != Fate.REPLACE or self.wants_replacing, (
            "a drain that was called off replaced the instance"
        )
        assert fate != Fate.KEEP or self.drained_by_hand, "a drain that was called off left the node cordoned"
