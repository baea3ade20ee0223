"""Carries out the script's faults, and notes when each really began and ended."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from lab.chaos.crew import Crew
from lab.chaos.evidence import Disturbance
from lab.chaos.operator import slots_id, unless_ended
from lab.chaos.scale import HOOK_TIMEOUT
from lab.chaos.script import Fault
from lab.chaos.stage import Stage
from lab.site import Site
from lab.site.runs import workflow_id

# This share of the calls is throttled or loses its reply during such a fault.
SPOILED = 0.5
# A fault looks this many seconds for a run to terminate.
SEARCH = 10


class Faults:
    def __init__(self, site: Site, stage: Stage, crew: Crew) -> None:
        self.history: list[Disturbance] = []
        self.called_off = threading.Event()
        self._site = site
        self._stage = stage
        self._crew = crew

    def inflict(self, fault: Fault, on_begin: Callable[[], None]) -> None:
        """Carry out a fault, and return when it is over."""
        if outage := self._outage(fault):
            with outage:
                began, self._stage.outage = time.time(), fault.kind
                on_begin()
                self._sit_out(fault)
                self._stage.outage = ""
                self._note(fault.kind, began)
            return
        began = time.time()
        on_begin()
        if self._strike(fault):
            self._note(fault.kind, began)

    def _outage(self, fault: Fault) -> AbstractContextManager[object] | None:
        site, hang = self._site, fault.kind.endswith("-hung")
        match fault.kind:
            case "temporal-cut" | "temporal-hung":
                return site.outage("temporal", hang)
            case "kubernetes-cut" | "kubernetes-hung":
                return site.outage("kubernetes", hang)
            case "aws-down" | "aws-hung":
                return site.outage("aws", hang)
            case "aws-throttling" | "aws-losing-replies":
                kind = "throttle" if fault.kind == "aws-throttling" else "lose_reply"
                return site.cloud.fault(kind, site.access_key, rate=SPOILED, seed=int(fault.pick * 2**32))
        return None

    def _sit_out(self, fault: Fault) -> None:
        end = time.time() + fault.seconds
        if fault.kind.startswith("temporal-"):
            # Wait before killing a worker, because no promise covers a hook that only a dead worker had heard of.
            self.called_off.wait(0.75 * HOOK_TIMEOUT)
            self._crew.kill(fault.pick)
        self.called_off.wait(end - time.time())

    def _strike(self, fault: Fault) -> bool:
        match fault.kind:
            case "sigterm":
                self._crew.terminate(fault.pick)
            case "sigkill":
                self._crew.kill(fault.pick)
            case "sigstop":
                worker = self._crew.pick(fault.pick)
                worker.freeze()
                self.called_off.wait(fault.seconds)
                worker.thaw()
            case "slots-terminated":
                return self._terminate_one(lambda: [slots_id(self._site)])
            case "run-terminated":
                return self._terminate_one(lambda: [workflow_id(m.id) for m in self._stage.under_way()[::-1]])
        return True

    def _terminate_one(self, candidates: Callable[[], Sequence[str]]) -> bool:
        site, deadline = self._site, time.time() + SEARCH
        while (names := candidates()) and time.time() < deadline:
            for name in names:
                with unless_ended():
                    site.run(site.client.get_workflow_handle(name).terminate(reason="chaos"))
                    return True
            if self.called_off.wait(0.2):
                break
        return False

    def _note(self, kind: str, began: float) -> None:
        self.history.append(Disturbance(kind, began, time.time()))
