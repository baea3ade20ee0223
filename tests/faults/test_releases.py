"""Two working releases, of which the newer has changed the workflow as docs/developing.md says."""

import json
import shutil

from lab.site.workers import PRODUCT_FOLDER
from lab.waiting import until
from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    blocked_drain,
    blocked_node,
    let_heartbeats_pass,
    metric,
    unblock,
    until_blocked,
)

# Appended to the module that defines the workflow, this makes each new termination begin with a timer.
CHANGE = """

from temporalio import workflow as _workflow

_definition = _workflow._Definition.must_from_class(Termination)
_released_run = _definition.run_fn


async def _run_after_a_pause(self, request):
    if _workflow.patched("pause"):
        await _workflow.sleep(0.1)
    return await _released_run(self, request)


object.__setattr__(_definition, "run_fn", _run_after_a_pause)
"""


def next_release(folder):
    for package in ("activities", "workflows", "worker"):
        shutil.copytree(PRODUCT_FOLDER / package, folder / package)
    with (folder / "workflows" / "termination.py").open("a") as module:
        module.write(CHANGE)
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": str(folder)}


def patches(site, instance):
    markers = (event.marker_recorded_event_attributes for event in site.history(instance).events)
    return {
        json.loads(marker.details["patch-data"].payloads[0].data)["id"]
        for marker in markers
        if marker.marker_name == "core_patch"
    }


def test_runs_outlive_a_rollout_a_rollback_and_a_second_rollout(site, tmp_path):
    release = next_release(tmp_path)
    old = site.worker()
    earlier = blocked_drain(site, **QUICK_HEARTBEATS)
    new = site.worker(env=release)
    let_heartbeats_pass(site, earlier, 1)
    assert old.stop() == 0
    later = blocked_node(site, app="later", **QUICK_HEARTBEATS)
    site.cloud.terminate(later.id)
    until_blocked(site, later)
    assert ["pause" in patches(site, each) for each in (earlier, later)] == [False, True]

    rolled_back = site.worker()
    assert new.stop() == 0
    unblock(site)
    assert site.result(earlier)["result"] == "drained"
    until(lambda: metric([rolled_back], "lifeline_actions_total", action="heartbeat") >= 2, "the lifeline")
    site.worker(env=release)
    assert rolled_back.stop() == 0
    unblock(site, "later")

    assert site.result(later)["result"] == "drained"
    assert [action(site, each).outcome for each in (earlier, later)] == ["CONTINUE"] * 2
    assert old.errors() + new.errors() == []
