"""Load balancers in the simulated AWS have ports, draining and rate limits."""

import pytest

from lab.waiting import until
from tests.lab.refusals import refusal


@pytest.fixture
def node(cloud):
    return cloud.create_group("nodes", 1).instances[0].id


def test_a_target_drains_port_by_port(cloud, node):
    elbv2 = cloud.client("elbv2")
    slow, quick = cloud.create_target_group("slow"), cloud.create_target_group("quick", delay=0.1)
    for arn in (slow, quick):
        cloud.register(arn, node, 30080)
        elbv2.register_targets(TargetGroupArn=arn, Targets=[{"Id": node, "Port": 30443}])
        for port in (30080, 30080, 9):
            elbv2.deregister_targets(TargetGroupArn=arn, Targets=[{"Id": node, "Port": port}])

    def health(arn, **params):
        found = elbv2.describe_target_health(TargetGroupArn=arn, **params)["TargetHealthDescriptions"]
        return {one["Target"]["Port"]: one["TargetHealth"]["State"] for one in found}

    until(lambda: cloud.targets(quick) == {(node, 30080): "unused", (node, 30443): "healthy"})
    assert health(slow) == {30080: "draining", 30443: "healthy"}
    assert health(quick) == {30443: "healthy"}
    assert health(quick, Targets=[{"Id": node, "Port": 30080}]) == {30080: "unused"}


def test_target_groups_are_paged_described_and_deleted(cloud):
    elbv2 = cloud.client("elbv2")
    arns = [cloud.create_target_group(f"tg-{n}", delay=45, tags={"cluster": "a"}) for n in range(401)]

    pages = elbv2.get_paginator("describe_target_groups").paginate()
    assert [len(page["TargetGroups"]) for page in pages] == [400, 1]
    [tagged] = elbv2.describe_tags(ResourceArns=arns[:1])["TagDescriptions"]
    assert tagged["Tags"] == [{"Key": "cluster", "Value": "a"}]
    assert refusal(elbv2.describe_tags, ResourceArns=arns[:21])["Code"] == "ValidationError"
    assert elbv2.describe_target_group_attributes(TargetGroupArn=arns[0])["Attributes"][0]["Value"] == "45"

    cloud.delete_balancer(arns[0])
    with pytest.raises(elbv2.exceptions.TargetGroupNotFoundException):
        elbv2.describe_target_health(TargetGroupArn=arns[0])


def test_a_classic_instance_is_in_service_while_it_drains(cloud, node):
    elb, instances = cloud.client("elb"), [{"InstanceId": node}]
    for name, delay in (("slow", 300), ("quick", 0)):
        cloud.create_classic(name, delay)
        elb.register_instances_with_load_balancer(LoadBalancerName=name, Instances=instances)
    described = elb.describe_load_balancers()["LoadBalancerDescriptions"]
    assert [balancer["Instances"] for balancer in described] == [instances, instances]

    states = []
    for name in ("slow", "quick"):
        elb.deregister_instances_from_load_balancer(LoadBalancerName=name, Instances=instances)
        [state] = elb.describe_instance_health(LoadBalancerName=name, Instances=instances)["InstanceStates"]
        states.append((state["State"], state["Description"]))

    assert states == [
        ("InService", "Instance deregistration currently in progress."),
        ("OutOfService", "Instance is not currently registered with the LoadBalancer."),
    ]
    attributes = elb.describe_load_balancer_attributes(LoadBalancerName="slow")["LoadBalancerAttributes"]
    assert attributes["ConnectionDraining"] == {"Enabled": True, "Timeout": 300}


def test_calls_beyond_the_burst_are_throttled_until_the_bucket_refills(cloud, node):
    elbv2, arn = cloud.client("elbv2"), cloud.create_target_group("web")
    cloud.elb_limits.scale = 0

    for burst, call in ((40, elbv2.describe_target_health), (20, elbv2.deregister_targets)):
        for _ in range(burst):
            call(TargetGroupArn=arn, Targets=[{"Id": node}])
        assert refusal(call, TargetGroupArn=arn, Targets=[{"Id": node}])["Code"] == "Throttling"

    cloud.elb_limits.scale = 1e6
    elbv2.describe_target_health(TargetGroupArn=arn)
