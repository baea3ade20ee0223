import time

import pytest

from tests.stories import action, timeline, until_status, until_step

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


@pytest.fixture
def attach(served):
    """Attach a claimed volume to a node, as a CSI driver would, and return the pod spec that uses it."""
    made = []

    def attach(name, instance):
        volume = f"{served.name}-{name}"
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        served.kube.create(
            f"/api/v1/namespaces/{served.namespace}/persistentvolumeclaims",
            {"metadata": {"name": name}, "spec": {**claim, "volumeName": volume}},
        )
        spec = {
            "attacher": "lab",
            "nodeName": served.node_name(instance),
            "source": {"persistentVolumeName": volume},
        }
        served.kube.create(ATTACHMENTS, {"metadata": {"name": volume}, "spec": spec})
        made.append(volume)
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}

    yield attach
    for volume in made:
        served.kube.delete(f"{ATTACHMENTS}/{volume}")


def test_an_evicted_pods_volume_is_awaited_and_that_of_a_pod_that_stays_is_not(served, attach):
    instance = served.group(1).instances[0]
    served.pod("db", on=instance, spec=attach("data", instance))
    owner = {"apiVersion": "v1", "kind": "Node", "name": served.node_name(instance), "controller": True}
    owner["uid"] = served.node(instance)["metadata"]["uid"]
    served.pod("agent", on=instance, spec=attach("cache", instance), metadata={"ownerReferences": [owner]})
    served.cloud.terminate(instance.id)

    status = until_status(
        served, instance, lambda s: f"{served.name}-data" in s["summary"], "the volume wait"
    )
    detached = time.time()
    served.kube.delete(f"{ATTACHMENTS}/{served.name}-data")

    assert status["step"] == "volumes" and "cache" not in status["summary"]
    assert served.result(instance)["result"] == "drained"
    assert action(served, instance).ended > detached


def test_a_step_can_be_skipped_by_name_before_it_is_reached(served, attach):
    instance = served.group(1).instances[0]
    served.pod("db", on=instance, stop=5, spec=attach("data", instance))
    served.cloud.terminate(instance.id)
    until_step(served, instance, "drain")

    served.signal(instance, "skip", "volumes")

    assert served.result(instance)["result"] == "skipped"
    assert not served.records("db")[0].killed


@pytest.mark.policy(drainTimeout=1, drainRetries=1, maxTerminationGracePeriod=1, maxTimeToProcess=12)
def test_only_a_moved_pods_volume_is_awaited_and_for_a_bounded_time(served, attach):
    instance = served.group(1).instances[0]
    served.pod("db", on=instance, spec=attach("data", instance))
    attach("unused", instance)

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    ended = action(served, instance)
    assert ended.outcome == "CONTINUE" and ended.ended >= ended.started + 3
    assert f"volumes that did not detach: {served.name}-data\n" in timeline(served.status(instance))
