"""Two working releases, of which the newer has changed the workflow as docs/developing.md says."""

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

OLD = "                await steps.wait_for_capacity()\n"
NEW = '                if workflow.patched("pause"):\n                    await workflow.sleep(0.1)\n' + OLD


def next_release(folder):
    for package in ("activities", "workflows", "worker"):
        shutil.copytree(PRODUCT_FOLDER / package, folder / package)
    file = folder / "workflows" / "termination.py"
    assert OLD in file.read_text()
    file.write_text(file.read_text().replace(OLD, NEW))
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": str(folder)}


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
