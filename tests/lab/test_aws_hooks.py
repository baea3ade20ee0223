"""Lifecycle hooks in the simulated AWS behave as the real ones are documented to."""

import json

import pytest
from botocore.exceptions import ClientError

from lab.waiting import until
from tests.lab.refusals import refusal


def read(cloud, queue):
    sqs, bodies = cloud.client("sqs"), []
    while messages := sqs.receive_message(QueueUrl=queue.url, MaxNumberOfMessages=10).get("Messages"):
        bodies += [json.loads(message["Body"]) for message in messages]
    return bodies


@pytest.fixture
def group(cloud):
    return cloud.create_group("nodes", 2)


@pytest.fixture
def scaling(cloud):
    return cloud.client("autoscaling")


def named(action, by_token=True):
    handle = {"LifecycleActionToken": action.token} if by_token else {"InstanceId": action.instance_id}
    return {"AutoScalingGroupName": action.group, "LifecycleHookName": action.hook_name, **handle}


def complete(scaling, action, result="CONTINUE"):
    scaling.complete_lifecycle_action(**named(action), LifecycleActionResult=result)


def test_an_instance_waits_until_its_hook_is_completed_once(cloud, group, scaling):
    queue, instance, stopped = cloud.create_queue("hooks"), group.instances[0], []
    cloud.on_stop.append(stopped.append)
    cloud.put_hook("nodes", target=queue.arn, metadata="<a & b>")

    cloud.terminate(instance.id, copies=2)

    [action] = cloud.actions(instance.id)
    test, first, second = read(cloud, queue)
    assert test["Event"] == "autoscaling:TEST_NOTIFICATION"
    assert first == second == json.loads(action.message)
    assert (first["EC2InstanceId"], first["NotificationMetadata"]) == (instance.id, "<a & b>")
    assert (instance.lifecycle_state, instance.state, group.desired) == ("Terminating:Wait", "running", 1)

    complete(scaling, action)

    until(lambda: instance.lifecycle_state == "Terminated" and stopped == [instance])
    assert (action.outcome, instance.state) == ("CONTINUE", "terminated")
    again = refusal(scaling.complete_lifecycle_action, **named(action), LifecycleActionResult="CONTINUE")
    assert again["Message"] == f"No active Lifecycle Action found with token {action.token}"
    late = refusal(scaling.record_lifecycle_action_heartbeat, **named(action, by_token=False))
    assert late["Message"] == f"No active Lifecycle Action found with instance ID {instance.id}"
    assert [call.error for call in cloud.calls_to("CompleteLifecycleAction")] == [None, "ValidationError"]


def test_a_hook_reaches_topics_and_eventbridge_unless_its_messages_are_lost(cloud, group):
    wrapped, raw, bus = (cloud.create_queue(name) for name in ("wrapped", "raw", "bus"))
    cloud.put_hook("nodes", "a", cloud.create_topic("wrapped", [wrapped]))
    cloud.put_hook("nodes", "b", cloud.create_topic("raw", [raw], raw=True))
    cloud.route_events(bus)
    heard, lost = group.instances

    cloud.terminate(heard.id)
    cloud.terminate(lost.id, notify=False)

    assert read(cloud, wrapped)[-1]["Message"] == heard.actions[0].message
    assert read(cloud, raw)[-1] == json.loads(heard.actions[1].message)
    events = [(e["account"], e["detail-type"], e["detail"]["LifecycleActionToken"]) for e in read(cloud, bus)]
    kind = "EC2 Instance-terminate Lifecycle Action"
    assert events == [(cloud.account, kind, action.token) for action in heard.actions]
    assert len(lost.actions) == 2


def test_heartbeats_hold_an_instance_only_up_to_the_global_timeout(cloud, group, scaling):
    cloud.put_hook("nodes", heartbeat_timeout=1, global_timeout=1.5)
    tended, ignored = group.instances
    cloud.terminate(tended.id)
    cloud.terminate(ignored.id)

    def heartbeat_is_refused():
        try:
            scaling.record_lifecycle_action_heartbeat(**named(tended.actions[0]))
        except ClientError:
            return True

    until(heartbeat_is_refused)

    [long], [short] = tended.actions, ignored.actions
    assert long.outcome == short.outcome == "expired"
    assert long.ended >= long.started + 1.5
    assert short.started + 1 <= short.ended < long.ended


def test_continue_waits_for_the_other_hooks_and_abandon_cuts_them_short(cloud, group, scaling):
    for name in "abc":
        cloud.put_hook("nodes", name)
    instance = group.instances[0]
    cloud.terminate(instance.id)

    complete(scaling, instance.actions[0])
    assert instance.state == "running"
    complete(scaling, instance.actions[1], "ABANDON")

    assert [action.outcome for action in instance.actions] == ["CONTINUE", "ABANDON", "cut short"]
    assert instance.is_dead


def test_a_retaining_group_keeps_an_abandoned_instance_until_told_again(cloud, scaling):
    [instance] = cloud.create_group("kept", 1, retain_on_abandon=True).instances
    cloud.put_hook("kept")
    cloud.terminate(instance.id)

    complete(scaling, instance.actions[0], "ABANDON")
    assert (instance.lifecycle_state, instance.state) == ("Terminating:Retained", "running")

    cloud.terminate(instance.id)
    assert instance.is_dead


def test_deleting_a_hook_lets_its_terminations_go_on(cloud, group, scaling):
    cloud.put_hook("nodes")
    instance = group.instances[0]
    cloud.terminate(instance.id)

    scaling.delete_lifecycle_hook(AutoScalingGroupName="nodes", LifecycleHookName="lifecycle-manager")

    assert instance.actions[0].outcome == "cut short"
    assert instance.is_dead


def test_an_abandoned_launch_is_replaced(cloud, group, scaling):
    started = []
    cloud.on_start.append(started.append)
    cloud.put_hook("nodes", transition="launch")
    scaling.set_desired_capacity(AutoScalingGroupName="nodes", DesiredCapacity=3)
    cloud.settle()
    assert (started[0].lifecycle_state, started[0].state) == ("Pending:Wait", "running")

    complete(scaling, started[0].actions[0], "ABANDON")
    cloud.settle()
    complete(scaling, started[1].actions[0])

    assert started[0].is_dead
    assert group.instances[2:] == [started[1]]


def test_a_warm_instance_goes_into_service_and_back(cloud, group, scaling):
    cloud.put_hook("nodes", "in", transition="launch")
    cloud.put_hook("nodes", "out")
    instance, steps = cloud.warm("nodes"), []

    def pass_hook():
        message, waiting = json.loads(instance.actions[-1].message), instance.lifecycle_state
        complete(scaling, instance.actions[-1])
        steps.append((message["Origin"], message["Destination"], waiting, instance.state, instance.join))

    pass_hook()
    pool = scaling.describe_warm_pool(AutoScalingGroupName="nodes")["Instances"]
    assert [(one["InstanceId"], one["LifecycleState"]) for one in pool] == [(instance.id, "Warmed:Stopped")]
    assert len(scaling.describe_auto_scaling_groups()["AutoScalingGroups"][0]["Instances"]) == 2
    scaling.set_desired_capacity(AutoScalingGroupName="nodes", DesiredCapacity=3)
    pass_hook()
    cloud.terminate(instance.id, to_pool=True)
    pass_hook()
    cloud.terminate(instance.id)
    assert instance.lifecycle_state == "Warmed:Terminating:Wait"

    assert steps == [
        ("EC2", "WarmPool", "Warmed:Pending:Wait", "stopped", False),
        ("WarmPool", "AutoScalingGroup", "Pending:Wait", "running", True),
        ("AutoScalingGroup", "WarmPool", "Warmed:Pending:Wait", "stopped", True),
    ]
    assert group.desired == 2


HOOK = {
    "AutoScalingGroupName": "nodes",
    "LifecycleHookName": "ours",
    "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
}


def test_the_api_refuses_the_hooks_that_aws_refuses(cloud, group, scaling):
    for mistake in (
        {"HeartbeatTimeout": 29},
        {"HeartbeatTimeout": 7201},
        {"LifecycleHookName": "a b"},
        {"DefaultResult": "continue"},
        {"LifecycleTransition": "terminate"},
        {"NotificationMetadata": "x" * 4001},
        {"NotificationTargetARN": cloud.create_queue("no-role").arn},
        {"AutoScalingGroupName": "unknown"},
    ):
        assert refusal(scaling.put_lifecycle_hook, **HOOK | mistake)["Code"] == "ValidationError", mistake
    for number in range(50):
        cloud.put_hook("nodes", f"hook-{number}")
    assert refusal(scaling.put_lifecycle_hook, **HOOK)["Code"] == "LimitExceeded"


def test_a_new_role_works_after_its_delay_and_an_update_keeps_it(cloud, group, scaling):
    iam, queue = cloud.client("iam"), cloud.create_queue("hooks")
    role = iam.create_role(RoleName="notify", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    policy = "arn:aws:iam::aws:policy/service-role/AutoScalingNotificationAccessRole"
    iam.attach_role_policy(RoleName="notify", PolicyArn=policy)
    hook = {**HOOK, "RoleARN": role, "NotificationTargetARN": queue.arn}

    cloud.role_delay = 600
    assert refusal(scaling.put_lifecycle_hook, **hook)["Message"].startswith("Unable to publish test message")
    cloud.role_delay = 0
    unknown = refusal(scaling.put_lifecycle_hook, **hook | {"RoleARN": role + "-typo"})
    assert unknown["Message"].startswith("Unable to publish test message")
    scaling.put_lifecycle_hook(**hook)
    scaling.put_lifecycle_hook(**HOOK, HeartbeatTimeout=60)

    assert scaling.describe_lifecycle_hooks(AutoScalingGroupName="nodes")["LifecycleHooks"] == [
        {**hook, "HeartbeatTimeout": 60, "GlobalTimeout": 6000, "DefaultResult": "ABANDON"}
    ]
