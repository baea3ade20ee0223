from temporalio.api.sdk.v1 import WorkflowMetadata

from lab.waiting import until
from tests.stories import (
    QUICK_HEARTBEATS,
    action,
    activities_in,
    blocked_drain,
    calls_about,
    errors,
    is_cordoned,
    let_heartbeats_pass,
    unblock,
    until_queue_is_empty,
    until_released,
    until_step,
)


def test_a_hook_drains_its_node_releases_the_instance_and_deletes_the_node(served):
    group = served.group(2)
    instance = group.instances[0]
    served.deployment("web", 3, group, on=instance, stop=1)

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    records = served.records("web", on=instance)
    assert [(record.evicted, record.killed) for record in records] == [(True, False)] * 3
    assert action(served, instance).outcome == "CONTINUE"
    assert action(served, instance).ended > max(record.stopped for record in records)
    assert served.node(instance) is None
    # The other steps are scheduled only when a local attempt is not enough.
    steps = [name for name in activities_in(served, instance) if name in ("drain", "complete")]
    assert steps == ["drain", "complete"]


def test_a_drain_longer_than_the_hook_timeout_is_kept_alive(served):
    instance = blocked_drain(served, **QUICK_HEARTBEATS)

    let_heartbeats_pass(served, instance, 4)
    unblock(served)

    ended = until_released(served, instance)
    assert ended.outcome == "CONTINUE"
    assert ended.ended - ended.started > ended.hook.heartbeat_timeout


def test_three_replicas_given_every_message_three_times_complete_each_hook_once(site):
    site.workers(3)
    group = site.group(7)
    site.deployment("web", 14, group, stop=1)
    site.budget("web", max_unavailable=3)
    terminating = group.instances[:6]

    for instance in terminating:
        site.cloud.terminate(instance.id, copies=3)

    for instance in terminating:
        assert until_released(site, instance).outcome == "CONTINUE"
        site.result(instance)
    until_queue_is_empty(site)
    assert [len(calls_about(site, "CompleteLifecycleAction", instance)) for instance in terminating] == [
        1
    ] * 6
    assert not any(record.killed for record in site.records())
    assert errors(site) == []


def test_a_message_for_an_action_that_has_ended_changes_nothing(served):
    group = served.group(1)
    instance = group.instances[0]
    served.cloud.terminate(instance.id, to_pool=True)
    served.result(instance)
    stale = action(served, instance).message
    served.kube.patch(f"/api/v1/nodes/{served.node_name(instance)}", {"spec": {"unschedulable": False}})

    served.cloud.send(served.queue, stale)

    until(lambda: len(served.runs(instance)) == 2, "a second run")
    assert served.result(instance)["result"] == "gone"
    assert served.node(instance) and not is_cordoned(served, instance)
    assert len(calls_about(served, "CompleteLifecycleAction", instance)) == 1


def test_a_hook_that_someone_else_completes_ends_the_run(served):
    instance = blocked_drain(served, **QUICK_HEARTBEATS)

    served.cloud.client("autoscaling").complete_lifecycle_action(
        AutoScalingGroupName=instance.group,
        LifecycleHookName="lifecycle-manager",
        InstanceId=instance.id,
        LifecycleActionResult="CONTINUE",
    )

    assert served.result(instance)["result"] == "gone"
    assert len(calls_about(served, "CompleteLifecycleAction", instance)) == 1
    assert served.node(instance) is None


def test_the_node_stays_until_its_instance_is_shutting_down(served):
    group = served.group(1)
    served.cloud.put_hook(group.name, name="backup")
    instance = group.instances[0]
    served.cloud.terminate(instance.id)
    until_step(served, instance, "delete-node")
    assert is_cordoned(served, instance)

    served.cloud.client("autoscaling").delete_lifecycle_hook(
        AutoScalingGroupName=group.name, LifecycleHookName="backup"
    )

    assert served.result(instance)["result"] == "drained"
    assert served.node(instance) is None


def test_a_blocked_run_says_what_it_waits_for_in_its_status_and_in_the_ui(served):
    instance = blocked_drain(served)
    (pod,) = served.pods("stuck")
    name = f"{served.namespace}/{pod['metadata']['name']}"

    status = served.status(instance)
    run = served.client.get_workflow_handle(f"terminate-{instance.id}")
    details = served.run(
        run.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    ).current_details

    assert (status["node"], status["step"]) == (served.node_name(instance), "drain")
    assert [(p["name"], p["state"], p["budget"]) for p in status["pods"]] == [
        (name, "blocked", f"{served.namespace}/stuck")
    ]
    assert status["patience_ends"] < status["deadline"]
    shown = details.replace("\\", "")
    for fact in (
        served.node_name(instance),
        "drain",
        name,
        f"{served.namespace}/stuck",
        status["deadline"][:10],
    ):
        assert fact in shown
