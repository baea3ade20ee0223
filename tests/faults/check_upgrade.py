"""Replaces a released worker with one of this checkout in the middle of a drain.

This is a manual check, because it needs a checkout of the release. Its name keeps it out of the suite:

RELEASED_CHECKOUT=/path/to/release pytest tests/faults/check_upgrade.py
"""

import os
from pathlib import Path

from tests.stories import QUICK_HEARTBEATS, action, blocked_drain, errors, let_heartbeats_pass, unblock


def test_a_drain_that_a_released_worker_began_is_finished_by_this_checkout(site):
    release = Path(os.environ["RELEASED_CHECKOUT"]).resolve()
    assert (release / "worker" / "__main__.py").exists()
    old = site.worker(env={"PYTHONSAFEPATH": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(release)})
    instance = blocked_drain(site, **QUICK_HEARTBEATS)
    site.worker()

    assert old.stop() == 0

    let_heartbeats_pass(site, instance, 2)
    unblock(site)
    assert site.result(instance)["result"] == "drained"
    assert (action(site, instance).outcome, errors(site)) == ("CONTINUE", [])
