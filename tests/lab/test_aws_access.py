"""Reaching the simulated AWS: its environment, permissions, faults and functions."""

import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from lab.waiting import until
from tests.lab.refusals import refusal


def reads(cloud, access_key):
    names = {
        "autoscaling": "describe_auto_scaling_groups",
        "ec2": "describe_instances",
        "sqs": "list_queues",
        "events": "list_rules",
    }
    return [getattr(cloud.client(service, access_key), name) for service, name in names.items()]


def test_a_process_needs_only_the_environment(cloud):
    script = "import boto3; print(boto3.client('sts').get_caller_identity()['Account'])"

    output = subprocess.check_output([sys.executable, "-c", script], env=cloud.env("worker"), text=True)

    assert output.strip() == cloud.account
    assert [(call.access_key, call.service) for call in cloud.calls] == [("worker", "sts")]


def test_what_is_not_simulated_says_so(cloud):
    error = refusal(cloud.client("ec2").describe_volumes)
    assert error["Message"] == "The lab does not simulate ec2 DescribeVolumes."


def test_a_granted_key_may_do_only_what_its_policy_allows(cloud):
    queue = cloud.create_queue("hooks")
    allow = {"Effect": "Allow", "Action": ["autoscaling:Describe*", "sqs:DeleteMessage"], "Resource": "*"}
    deny = {"Effect": "Deny", "Action": "autoscaling:DescribeTags", "Resource": "*"}
    cloud.grant("worker", {"Statement": [allow, deny]})
    allowed, *others = reads(cloud, "worker")

    allowed()
    entries = [{"Id": "a", "ReceiptHandle": "old"}]
    cloud.client("sqs", "worker").delete_message_batch(QueueUrl=queue.url, Entries=entries)
    codes = [refusal(call)["Code"] for call in (*others, cloud.client("autoscaling", "worker").describe_tags)]

    assert codes == ["UnauthorizedOperation", "AccessDenied", "AccessDeniedException", "AccessDenied"]


def test_an_outage_and_throttling_strike_one_key_while_they_last(cloud):
    calls = reads(cloud, "worker")

    with cloud.fault("down", "worker"):
        assert all("Unavailable" in refusal(call)["Code"] for call in calls)
        cloud.client("sqs").list_queues()
    with cloud.fault("throttle", "worker"):
        codes = [refusal(call)["Code"] for call in calls]

    assert codes == ["Throttling", "RequestLimitExceeded", "RequestThrottled", "ThrottlingException"]
    for call in calls:
        call()


def test_a_seed_decides_which_calls_a_partial_fault_strikes(cloud):
    scaling = cloud.client("autoscaling", "worker")

    for _ in range(2):
        with cloud.fault("down", "worker", rate=0.5, seed=7):
            for _ in range(20):
                with contextlib.suppress(ClientError):
                    scaling.describe_tags()

    struck = [call.fault for call in cloud.calls]
    assert struck[:20] == struck[20:]
    assert set(struck) == {None, "down"}


def test_a_call_whose_reply_is_lost_takes_effect(cloud):
    group, scaling = cloud.create_group("nodes", 0), cloud.client("autoscaling", "worker")

    with cloud.fault("lose_reply", "worker", actions=["SetDesiredCapacity"], times=1):
        scaling.describe_tags()
        with pytest.raises(ConnectionClosedError):
            scaling.set_desired_capacity(AutoScalingGroupName="nodes", DesiredCapacity=1)
        assert group.desired == 1
        scaling.set_desired_capacity(AutoScalingGroupName="nodes", DesiredCapacity=2)


def test_a_hung_call_has_no_effect_and_delays_no_other(cloud):
    group, scaling = cloud.create_group("nodes", 0), cloud.client("autoscaling", "worker")

    with ThreadPoolExecutor() as pool, cloud.fault("hang", "worker"):
        hung = pool.submit(scaling.set_desired_capacity, AutoScalingGroupName="nodes", DesiredCapacity=1)
        until(lambda: cloud.calls)
        cloud.client("autoscaling").describe_tags()
        assert not hung.done()

    assert isinstance(hung.exception(), ConnectionClosedError)
    assert group.desired == 0


def test_a_function_answers_or_reports_its_exception(cloud):
    functions = cloud.client("lambda")
    arn = cloud.create_function("half", lambda event: event["number"] / 2)

    good = functions.invoke(FunctionName=arn, Payload=json.dumps({"number": 4}))
    assert (json.load(good["Payload"]), good.get("FunctionError")) == (2, None)
    bad = functions.invoke(FunctionName="half")
    assert (json.load(bad["Payload"])["errorType"], bad["FunctionError"]) == ("KeyError", "Unhandled")
    with pytest.raises(functions.exceptions.ResourceNotFoundException):
        functions.invoke(FunctionName="typo")


def test_stopping_ends_open_polls(cloud):
    queue, sqs = cloud.create_queue("hooks"), cloud.client("sqs")

    with ThreadPoolExecutor() as pool:
        poll = pool.submit(sqs.receive_message, QueueUrl=queue.url, WaitTimeSeconds=20)
        until(lambda: cloud.calls)
        cloud.stop()
        assert isinstance(poll.exception(timeout=10), ConnectionClosedError)
