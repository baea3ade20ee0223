"""Groups and instances in the simulated AWS, and the notices that EC2 sends about them."""

import json
import time
from datetime import UTC, datetime

import pytest

from lab.waiting import until
from tests.lab.refusals import refusal


def read(cloud, queue):
    sqs, bodies = cloud.client("sqs"), []
    while messages := sqs.receive_message(QueueUrl=queue.url, MaxNumberOfMessages=10).get("Messages"):
        bodies += [json.loads(message["Body"]) for message in messages]
    return bodies


def test_a_group_is_made_tagged_found_and_deleted_through_the_api(cloud):
    scaling = cloud.client("autoscaling")
    cloud.create_group("other", 0, {"team": "b"})
    tags = [{"Key": "team", "Value": "a"}, {"Key": "own", "Value": "", "PropagateAtLaunch": False}]
    scaling.create_auto_scaling_group(AutoScalingGroupName="web", MinSize=1, MaxSize=2, Tags=tags)

    found = scaling.describe_auto_scaling_groups(Filters=[{"Name": "tag:team", "Values": ["a"]}])
    assert [group["AutoScalingGroupName"] for group in found["AutoScalingGroups"]] == ["web"]
    [instance] = cloud.group("web").instances
    assert instance.tags == {"team": "a", "aws:autoscaling:groupName": "web"}

    scaling.create_or_update_tags(Tags=[{"ResourceId": "web", "Key": "own", "Value": "x"}])
    scaling.delete_tags(Tags=[{"ResourceId": "web", "Key": "team"}])
    [tag] = scaling.describe_tags(Filters=[{"Name": "auto-scaling-group", "Values": ["web"]}])["Tags"]
    assert (tag["Key"], tag["Value"]) == ("own", "x")

    assert refusal(scaling.set_desired_capacity, AutoScalingGroupName="web", DesiredCapacity=3)
    assert refusal(scaling.delete_auto_scaling_group, AutoScalingGroupName="web")["Code"] == "ResourceInUse"
    scaling.delete_auto_scaling_group(AutoScalingGroupName="web", ForceDelete=True)
    assert instance.is_dead


def test_paging_skips_no_instance_when_others_go_meanwhile(cloud):
    everyone = {instance.id for instance in cloud.create_group("big", 120).instances}
    pages = []

    for page in cloud.client("autoscaling").get_paginator("describe_auto_scaling_instances").paginate():
        pages.append([one["InstanceId"] for one in page["AutoScalingInstances"]])
        cloud.terminate(pages[-1][0])
        until(lambda: cloud.instance(pages[-1][0]).lifecycle_state == "Terminated")

    assert [len(page) for page in pages] == [50, 50, 20]
    assert set().union(*pages) == everyone


def test_a_replacement_starts_at_once_and_the_wait_is_dated_by_an_activity(cloud):
    group, scaling = cloud.create_group("nodes", 1), cloud.client("autoscaling")
    [old] = group.instances
    cloud.put_hook("nodes")

    scaling.terminate_instance_in_auto_scaling_group(InstanceId=old.id, ShouldDecrementDesiredCapacity=False)

    [new] = group.instances
    launch, termination, _ = scaling.describe_scaling_activities(AutoScalingGroupName="nodes")["Activities"]
    assert launch["Description"] == f"Launching a new EC2 instance: {new.id}"
    assert termination["Description"] == f"Terminating EC2 instance: {old.id}"
    assert "EndTime" not in termination
    assert termination["StartTime"].timestamp() == pytest.approx(old.actions[0].started, abs=0.5)


def test_ec2_finds_instances_by_id_and_by_filter(cloud):
    cloud.create_group("nodes", 2)
    old, ec2 = cloud.add_instance("nodes", age=3600, tags={"kind": "old"}), cloud.client("ec2")

    for query in (
        {"InstanceIds": [old.id]},
        {"Filters": [{"Name": "instance-id", "Values": [old.id, "i-00000000"]}]},
        {"Filters": [{"Name": "tag:kind", "Values": ["o*"]}]},
    ):
        [reservation] = ec2.describe_instances(**query)["Reservations"]
        [found] = reservation["Instances"]
        assert (found["InstanceId"], found["PrivateDnsName"]) == (old.id, old.dns_name)
        assert time.time() - found["LaunchTime"].timestamp() >= 3600
    assert refusal(ec2.describe_instances, InstanceIds=["i-00000000"])["Code"] == "InvalidInstanceID.NotFound"


def test_terminating_through_ec2_fires_the_hook_for_a_dead_instance(cloud):
    group, queue = cloud.create_group("nodes", 1), cloud.create_queue("events")
    [instance] = group.instances
    cloud.put_hook("nodes")
    cloud.route_events(queue)

    cloud.client("ec2").terminate_instances(InstanceIds=[instance.id])

    until(lambda: instance.actions and group.instances)
    states = [
        e["detail"]["state"] for e in read(cloud, queue) if e["detail"].get("instance-id") == instance.id
    ]
    assert states == ["shutting-down", "terminated"]
    assert instance.lifecycle_state == "Terminating:Wait"


def test_deleting_a_group_tells_the_lab_but_no_queue(cloud):
    queue, stopped = cloud.create_queue("events"), []
    instances = cloud.create_group("nodes", 2).instances
    cloud.put_hook("nodes")
    cloud.route_events(queue)
    cloud.on_stop.append(stopped.append)

    cloud.delete_group("nodes")
    cloud.settle()

    assert (stopped, cloud.queue_depth(queue)) == (instances, 0)


def test_notices_name_the_moment_of_a_reclaim_that_no_hook_delays(cloud):
    spot, reserved, stopping = cloud.create_group("nodes", 3).instances
    queue = cloud.create_queue("events")
    cloud.put_hook("nodes")
    cloud.terminate(spot.id)
    cloud.route_events(queue)

    reclaim = cloud.spot_notice(spot.id, seconds_left=0.2)
    taken = cloud.reservation_notice(reserved.id, seconds_left=0.2)
    cloud.spot_notice(stopping.id, "stop", seconds_left=0.2)

    until(lambda: spot.is_dead)
    assert time.time() >= reclaim
    until(lambda: reserved.is_dead and stopping.state == "stopped")
    first, second, *_ = (event for event in read(cloud, queue) if "Warning" in event["detail-type"])
    assert datetime.fromisoformat(first["time"]).timestamp() + 120 == reclaim
    assert datetime.fromisoformat(second["detail"]["instance-termination-time"]).timestamp() == taken


def test_a_rule_made_through_the_api_gets_only_what_it_matches(cloud):
    ids = [instance.id for instance in cloud.create_group("nodes", 2).instances]
    health, everything, events = (
        cloud.create_queue("health"),
        cloud.create_queue("all"),
        cloud.client("events"),
    )
    events.put_rule(Name="health", EventPattern=json.dumps({"source": ["aws.health"]}))
    events.put_targets(Rule="health", Targets=[{"Id": "1", "Arn": health.arn}])
    cloud.route_events(everything)

    cloud.rebalance_notice(ids[0])
    cloud.unroute_events(everything)
    arn = cloud.health_event(ids, datetime(2026, 8, 27, 13, 19, 3, tzinfo=UTC))

    assert [e["detail-type"] for e in read(cloud, everything)] == ["EC2 Instance Rebalance Recommendation"]
    [detail] = (event["detail"] for event in read(cloud, health))
    assert (detail["eventArn"], detail["startTime"]) == (arn, "Thu, 27 Aug 2026 13:19:03 GMT")
    assert [entity["entityValue"] for entity in detail["affectedEntities"]] == ids
