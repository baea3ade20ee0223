"""One pass of the activity that keeps declared hooks in place, run without Temporal."""

import asyncio

import pytest
import yaml

from activities.aws.clients import Aws
from activities.aws.queue import Queue
from activities.hook_sync import HookSyncActivities
from tests.hooks.declarations import hook, on, role, sync_policy
from worker.config import load
from worker.settings import Settings


@pytest.fixture
def sync(cloud, monkeypatch, tmp_path):
    queue = Queue(name="queue", region=cloud.region, url=cloud.create_queue("queue").url)
    cloud.grant("WORKER", {"Statement": [*sync_policy()["Statement"], {"Effect": "Deny", "Action": "iam:*"}]})
    for name, value in cloud.env("WORKER").items():
        monkeypatch.setenv(name, value)

    def one_pass(groups):
        file = tmp_path / "settings.yaml"
        file.write_text(yaml.safe_dump({"groups": groups}))
        rules = load(Settings, {"queue_name": queue.name}, str(file)).groups
        return asyncio.run(HookSyncActivities(Aws(cloud.region), queue, rules).sync_hooks(None))

    return one_pass


def test_a_worker_with_no_settings_file_removes_nothing(cloud, sync):
    group = cloud.create_group("a", 0)
    [change] = sync(on("a", hook("ours")))

    assert sync([]) == []

    assert change.startswith("create ours on a") and set(group.hooks) == {"ours"}


def test_a_refusal_on_one_group_does_not_keep_the_next_from_its_hook(cloud, sync):
    refused, allowed = (cloud.create_group(name, 0) for name in "ab")
    needs_a_role = hook("ours", notificationTargetARN=cloud.create_topic("topic", []), roleARN=role(cloud))

    sync([*on("a", needs_a_role), *on("b", hook("ours"))])

    assert not refused.hooks and not refused.tags and set(allowed.hooks) == {"ours"}
