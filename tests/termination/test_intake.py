import json

import pytest

from lab.waiting import until
from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    calls_about,
    hook_message,
    is_cordoned,
    let_heartbeats_pass,
    metric,
    outcomes,
    send,
    until_queue_is_empty,
    until_released,
    until_step,
)


def left_alone(site):
    lines = (line for worker in site.started_workers for line in worker.logs())
    return {line["instance"] for line in lines if "left alone" in line["event"]}


def test_bad_messages_before_a_hook_are_counted_and_deleted_and_the_hook_is_handled(served):
    until_queue_is_empty(served)
    before = metric(served.started_workers, "messages_total", outcome="unreadable")
    instance = served.group(1).instances[0]  # Making the group's hook sends a test notification.
    bad = [
        "{}",
        "not json \x1b[2J",
        "[" * 100_000,
        "x" * 1024 * 1024,
        json.dumps(hook_message(["i-1"])),
        json.dumps(hook_message(LifecycleActionToken="short")),
    ]
    for body in bad:
        served.cloud.send(served.queue, body)

    served.cloud.terminate(instance.id)

    assert until_released(served, instance).outcome == "CONTINUE"
    until_queue_is_empty(served)
    until(lambda: metric(served.started_workers, "messages_total", outcome="unreadable") == before + len(bad))
    bodies = [line["body"] for line in served.started_workers[0].logs() if "body" in line]
    assert "{}" in bodies and max(map(len, bodies)) < 2000


def test_a_hook_for_a_group_that_does_not_exist_ends_its_run(served):
    send(served, hook_message("i-00000000000000bad", group="no-such-group", Time="2020-01-01T00:00:00Z"))

    assert served.result("i-00000000000000bad")["result"] == "not ours"


@pytest.mark.parametrize("raw", [False, True])
def test_a_hook_comes_by_sns(served, raw):
    topic = served.cloud.create_topic(served.name, [served.queue], raw=raw)
    instance = served.group(1, hook_name="any-name", target=topic).instances[0]

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    assert outcomes(served, instance) == {"any-name": "CONTINUE"}


def test_of_two_hooks_that_come_by_eventbridge_the_other_teams_is_left_to_its_owner(broadcast):
    group = broadcast.group(1, target=None)
    broadcast.cloud.put_hook(group.name, name="their-backup")
    instance = group.instances[0]

    broadcast.cloud.terminate(instance.id)

    until_step(broadcast, instance, "delete-node")
    until_queue_is_empty(broadcast)
    assert outcomes(broadcast, instance) == {"lifecycle-manager": "CONTINUE", "their-backup": None}
    theirs = next(item for item in broadcast.cloud.actions(instance.id) if item.hook_name == "their-backup")
    assert theirs.heartbeats == []


def test_a_node_that_registers_after_its_hook_is_cordoned_and_drained(served):
    instance = served.cloud.add_instance(served.group(0, **QUICK_HEARTBEATS).name, join=False)
    served.cloud.terminate(instance.id)
    let_heartbeats_pass(served, instance, 2)
    served.pod("early", on=instance.dns_name, wait=False)

    served.lab.kubelets.join(instance, instance.dns_name)

    assert (
        served.result(instance).items()
        >= {
            "result": "drained",
            "instance_id": instance.id,
            "node": instance.dns_name,
        }.items()
    )
    assert served.pods("early") == []


@pytest.mark.policy(nodeJoinWait=4)
def test_an_instance_that_never_joins_is_released_once_it_is_old_enough(served):
    instance = served.cloud.add_instance(served.group(0).name, join=False)

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "no node"
    assert action(served, instance).outcome == "CONTINUE"
    assert action(served, instance).ended >= int(instance.launched) + 4


def test_an_old_instance_whose_node_another_tool_removed_is_released_without_waiting(served):
    instance = served.cloud.add_instance(served.group(0).name, age=3600, join=False)

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "no node"
    assert action(served, instance).outcome == "CONTINUE"


def test_a_hook_for_an_instance_that_is_already_dead_does_not_wait_for_its_pods(served):
    group = served.group(1)
    group.join = False
    instance = group.instances[0]
    served.pod("app", on=instance)

    served.cloud.client("ec2").terminate_instances(InstanceIds=[instance.id])

    assert served.result(instance)["result"] == "no node"
    assert action(served, instance).outcome == "CONTINUE"
    assert served.node(instance) is None


def test_a_node_with_any_name_is_found_by_its_provider_id(served):
    instance = served.cloud.add_instance(served.group(0).name, join=False)
    name = served.lab.kubelets.join(instance, f"{served.name}-pet")
    served.pod("app", on=name)

    served.cloud.terminate(instance.id)

    assert served.result(instance)["node"] == name
    assert served.records("app")[0].evicted


@pytest.mark.parametrize("route", ["eventbridge", "raw sns"])
def test_an_instance_that_is_no_node_here_is_not_ours_just_because_its_message_came(broadcast, route):
    topic = broadcast.cloud.create_topic(broadcast.name, [broadcast.queue], raw=True)
    group = broadcast.group(0, target=topic if route == "raw sns" else None)
    instances = [broadcast.cloud.add_instance(group.name, age=3600, join=False) for _ in range(30)]

    for instance in instances:
        broadcast.cloud.terminate(instance.id)

    until(lambda: left_alone(broadcast) >= {each.id for each in instances}, "the hooks to be left alone")
    for instance in instances:
        assert broadcast.describe(instance) is None
        assert (action(broadcast, instance).outcome, action(broadcast, instance).heartbeats) == (None, [])


def test_a_hook_gets_its_run_while_its_instance_may_still_join(broadcast):
    instance = broadcast.cloud.add_instance(broadcast.group(0, target=None).name, join=False)

    broadcast.cloud.terminate(instance.id)
    until(lambda: broadcast.describe(instance), "the run to start")
    broadcast.lab.kubelets.join(instance)

    assert broadcast.result(instance)["result"] == "drained"


def test_two_clusters_in_one_temporal_namespace_touch_only_their_own_instances(make_site):
    blue = make_site()
    green = make_site(temporal_namespace=blue.temporal_namespace)
    instances = {}
    for name, site in {"blue": blue, "green": green}.items():
        site.cloud.route_events(site.queue)
        site.worker("--cluster-name", name)
        group = site.group(0, target=None, tags={f"kubernetes.io/cluster/{name}": "owned"})
        instances[name] = site.cloud.add_instance(group.name, age=3600, join=False)

    for instance in instances.values():
        blue.cloud.terminate(instance.id)

    for name, other, site in (("blue", "green", blue), ("green", "blue", green)):
        assert site.result(f"{name}-terminate-{instances[name].id}")["result"] == "no node"
        until(lambda: instances[other].id in left_alone(site), "the other's hook to be left alone")  # noqa: B023
        assert site.describe(f"{name}-terminate-{instances[other].id}") is None
        for call in ("RecordLifecycleActionHeartbeat", "CompleteLifecycleAction"):
            assert {c.access_key for c in calls_about(site, call, instances[name])} == {site.access_key}


def test_a_second_queue_under_the_same_cluster_name_is_refused(served, make_site):
    until(lambda: "DrainSlots" in served.temporal("workflow", "list").stdout, "the first queue's slots")

    refused = make_site(temporal_namespace=served.temporal_namespace).cli("serve")

    assert refused.returncode == 2
    assert len(refused.stderr.splitlines()) == 1 and "--cluster-name" in refused.stderr


def test_managed_tag_and_hook_name_narrow_what_is_ours(site):
    site.cloud.route_events(site.queue)
    site.worker("--managed-tag", "drain=yes", "--hook-name", "*-NTHLifecycleHook")
    hook = {"hook_name": "nodes-NTHLifecycleHook", "target": None}
    tagged = site.group(1, tags={"drain": "yes"}, **hook).instances[0]
    untagged = site.group(1, tags={"drain": "no"}, **hook).instances[0]

    for instance in (tagged, untagged):
        site.cloud.terminate(instance.id)

    assert site.result(tagged)["result"] == "drained"
    assert site.result(untagged)["result"] == "not ours"
    assert not is_cordoned(site, untagged) and action(site, untagged).heartbeats == []
