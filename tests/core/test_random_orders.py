"""Plays events, signals and deadlines against a run's core in random orders. `Story` asserts the promises."""

import sys

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from activities.model.events import Cause
from tests.core.story import GATES, Story
from workflows.core.control import MOST_CHANGES
from workflows.core.termination import Fate
from workflows.runtime.contract import SignalName, Step
from workflows.runtime.operator_signals import OperatorSignal

SKIPPABLE = (None, Step.BEFORE_DRAIN, Step.DRAIN, Step.BALANCERS, Step.AFTER_DRAIN)
# Where the steps stop finishing by themselves. None is the very next step. They always stop before the run ends.
LANDMARKS = st.sampled_from(
    [Step.DRAIN, None, Step.BEFORE_DRAIN, Step.BALANCERS, Step.AFTER_DRAIN, "complete"]
)


class RandomOrders(RuleBasedStateMachine):
    @initialize(
        gates=st.sampled_from([GATES, (), GATES[1:]]),
        knows_group=st.booleans(),
        first=st.sampled_from([Cause.HOOK, Cause.SPOT, Cause.MANUAL, Cause.REBALANCE]),
        until=LANDMARKS,
    )
    def start(self, gates, knows_group, first, until):
        """Each story begins part of the way into a run. When the run ends, the same opening is played again."""
        self.opening = gates, knows_group, first, until
        self.story = Story(gates, knows_group)
        if first == Cause.HOOK:
            self.hook("ours")
        elif first == Cause.MANUAL:
            self.drain_by_hand(terminate=True)
        else:
            self.spot_event(first)
        self.steps_finish(until, with_heartbeats=True)

    @rule(name=st.sampled_from(["ours", "second"]))
    def hook(self, name):
        self.story.open_hook(name)

    @rule()
    def hook_message_comes_again(self):
        for action in self.story.actions:
            self.story.run.receive(action.event)

    @rule()
    def someone_else_completes_a_hook(self):
        for action in self.story.actions[-1:]:
            action.is_open = False

    @rule(cause=st.sampled_from([Cause.SPOT, Cause.REBALANCE]))
    def spot_event(self, cause):
        self.story.send(cause, deadline=self.story.clock.time + 120 if cause == Cause.SPOT else None)

    @rule(terminate=st.booleans())
    def drain_by_hand(self, terminate):
        self.story.send(Cause.MANUAL, replace=terminate)

    @rule(arn=st.sampled_from("ab"), hours=st.sampled_from([1, 2.1, 3]), is_closed=st.booleans())
    def health_event(self, arn, hours, is_closed):
        self.story.health(arn, hours, is_closed)

    @rule(name=st.sampled_from(SignalName))
    def signal_the_timer(self, name):
        self.story.timer.obey(OperatorSignal(name))
        self.story.timer_was_aborted |= name == SignalName.ABORT

    @rule(name=st.sampled_from([SignalName.HOLD, SignalName.RESUME, SignalName.EXTEND, SignalName.FORCE]))
    def signal(self, name):
        self.story.signal(name)

    @rule(then_drain=st.booleans())
    def abort(self, then_drain):
        self.story.signal(SignalName.ABORT)
        if then_drain:
            self.drain_by_hand(terminate=False)

    @rule(step=st.sampled_from(SKIPPABLE))
    def skip(self, step):
        self.story.signal(SignalName.SKIP, step)

    @rule()
    def cancel(self):
        story = self.story
        story.run.control.cancel()
        if story.clock.notes[-1].endswith("evictions stop"):
            story.wants_replacing = story.drained_by_hand = False
            story.abort_was_sent |= not any(item.notice.reclaims for item in story.run.events.unanswered)

    @rule()
    def the_instance_dies(self):
        self.story.is_down = True
        self.story.timer.receive(self.story.send(Cause.DOWN))

    @rule()
    def ec2_names_the_group(self):
        if self.story.run.group_is_unknown:
            self.story.run.found_group(self.story.full_identity())

    @rule(until=LANDMARKS, with_heartbeats=st.booleans())
    def steps_finish(self, until, with_heartbeats):
        story = self.story
        for turn in range(len(Step)):
            if with_heartbeats:
                story.heartbeat()
            story.settle()
            running = story.driver.running
            if not running or (turn and (until in (running.name, None) or running.name in Fate.__members__)):
                return
            story.finish()

    @rule(step=st.sampled_from([Step.DRAIN, Step.BEFORE_DRAIN, Step.AFTER_DRAIN]), then_dies=st.booleans())
    def a_gate_fails_or_patience_ends(self, step, then_dies):
        if not self.story.driver.running or self.story.driver.running.name != step:
            self.steps_finish(step, with_heartbeats=True)
        story, running = self.story, self.story.driver.running
        if running and running.about:
            story.finish("failed")
        elif running and running.name == Step.DRAIN and not story.run.events.only_recommended:
            story.driver.force_a_pod()
            story.was_forced = True
            if then_dies:
                self.the_instance_dies()

    @rule()
    def the_time_limit_runs_out(self):
        if (running := self.story.driver.running) and running.name in (
            Step.DEREGISTER,
            Step.DRAIN,
            Step.BALANCERS,
        ):
            self.story.finish("timed out")

    @rule()
    def pods_land_after_the_drain(self):
        story, running = self.story, self.story.driver.running
        if (
            running
            and running.name in (Step.VOLUMES, Step.BALANCERS)
            and story.run.control.changes < MOST_CHANGES
        ):
            story.done.discard(Step.DRAIN)
            story.finish("changed")

    @rule(seconds=st.sampled_from([30, 3600]), times=st.integers(1, 3))
    def time_passes(self, seconds, times):
        for _ in range(times):
            self.story.let_time_pass(seconds)
            self.story.settle()

    @invariant()
    def the_run_keeps_its_promises(self):
        story = self.story
        story.settle()
        assert not (story.is_down and story.run.control.held), "a machine that is off is held"
        if story.driver.has_ended:
            story.check_the_end()
            self.start(*self.opening)

    def teardown(self):
        if not sys.exception():  # Playing a broken story on would hide its failure behind another.
            self.story.play_to_the_end()
            self.story.check_the_end()


TestRandomOrders = RandomOrders.TestCase
# Shrinking a failure takes minutes. Add Phase.shrink to get a shorter story.
TestRandomOrders.settings = settings(max_examples=200, stateful_step_count=40, phases=[Phase.generate])
