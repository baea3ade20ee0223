"""Runs a released worker beside one of this checkout, and replaces it in the middle of a drain.

This is a manual check, because it needs a checkout of the release. Its name keeps it out of the suite:

RELEASED_CHECKOUT=/path/to/release pytest tests/faults/check_upgrade.py
"""

import os
from pathlib import Path

from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    blocked_drain,
    calls_about,
    errors,
    let_heartbeats_pass,
    unblock,
)


def released_worker(site):
    release = Path(os.environ["RELEASED_CHECKOUT"]).resolve()
    assert (release / "worker" / "__main__.py").exists()
    return site.worker(
        env={"PYTHONSAFEPATH": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(release)}
    )


def test_terminations_finish_while_both_versions_share_the_queue(site):
    released_worker(site), site.worker()
    instances = site.group(20).instances
    for instance in instances:
        site.pod(f"app-{instance.id}", on=instance, stop=2)

    for instance in instances:
        site.cloud.terminate(instance.id)

    assert [site.result(instance)["result"] for instance in instances] == ["drained"] * 20
    assert [len(calls_about(site, "CompleteLifecycleAction", each)) for each in instances] == [1] * 20
    assert errors(site) == []


def test_a_drain_that_a_released_worker_began_is_finished_by_this_checkout(site):
    old = released_worker(site)
    instance = blocked_drain(site, **QUICK_HEARTBEATS)
    site.worker()

    assert old.stop() == 0

    let_heartbeats_pass(site, instance, 2)
    unblock(site)
    assert site.result(instance)["result"] == "drained"
    assert (action(site, instance).outcome, errors(site)) == ("CONTINUE", [])
