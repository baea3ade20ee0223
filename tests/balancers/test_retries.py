import json
import time

from tests.stories import action, timeline


def test_connections_are_awaited_in_a_classic_balancer_that_an_earlier_attempt_left(served, balancer):
    instance, _ = members = served.group(2).instances
    classic = balancer(members, kind="create_classic", delay=6)
    record = {"queue": served.queue.name, "balancers": [{"balancer": {"kind": "classic-elb", "id": classic}}]}
    served.kube.patch(
        f"/api/v1/nodes/{served.node_name(instance)}",
        {"metadata": {"annotations": {"lifecycle-manager/termination": json.dumps(record)}}},
    )
    left = time.time()
    served.cloud.client("elb").deregister_instances_from_load_balancer(
        LoadBalancerName=classic, Instances=[{"InstanceId": instance.id}]
    )

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    assert "step: balancers" in timeline(served.status(instance))
    assert action(served, instance).ended >= left + 6
