"""Runs the recipes of docs/draining.md, with the YAML that the page shows, and the neighbours' conventions."""

import re
from pathlib import Path

import pytest
import yaml

from lab.waiting import until
from tests.stories import action, timeline, until_blocked, until_status

PAGE = Path(__file__).parents[2].joinpath("docs/draining.md").read_text()
CRITICAL = {"priorityClassName": "system-cluster-critical"}


def recipe(heading):
    """A patience of one second would force any pod that the recipe failed to protect."""
    settings = yaml.safe_load(re.search(rf"### {heading}\n.*?```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    return pytest.mark.policy(drainTimeout=1, drainRetries=1, **settings)


@recipe("Longhorn-style storage")
def test_the_storage_engine_leaves_after_every_user_of_its_volumes(served):
    instance = served.group(1).instances[0]
    served.pod("user", on=instance, stop=5, spec=CRITICAL)

    with served.storage_operator(instance, users="user"):
        served.cloud.terminate(instance.id)
        waits = until_status(served, instance, lambda status: status["pods"], "the drain's report")["pods"]
        assert served.result(instance)["result"] == "drained"

    assert ("queued", "storage-engine") in [(pod["state"], pod["rule"]) for pod in waits]
    (user,), (engine,) = served.records("user"), served.records("engine")
    assert engine.evicted and user.stopped <= engine.sigterm


@recipe("Strimzi-style operators")
def test_an_operator_that_denies_the_eviction_gets_the_time_to_move_its_pod(served):
    instance = served.group(1).instances[0]
    served.pod("broker", on=instance, labels={"strimzi.io/kind": "Kafka"})

    with served.rolling_operator("broker", delay=5) as operator:
        served.cloud.terminate(instance.id)
        assert until_blocked(served, instance)["pods"][0]["rule"] == "kafka"
        assert served.result(instance)["result"] == "drained"

    assert operator.moved == ["broker"]


@recipe("A database with a switchover")
def test_a_primary_is_evicted_only_once_its_operator_has_made_it_a_replica(served):
    instance = served.group(1).instances[0]
    served.pod("db", on=instance, labels={"cnpg.io/instanceRole": "primary"})
    served.cloud.terminate(instance.id)
    (waiting,) = until_blocked(served, instance)["pods"]
    assert (waiting["state"], served.records("db")[0].sigterm) == ("finishing", None)
    assert "example.com/draining" in [taint["key"] for taint in served.node(instance)["spec"]["taints"]]

    demoted = {"metadata": {"labels": {"cnpg.io/instanceRole": "replica"}}}
    served.kube.patch(f"/api/v1/namespaces/{served.namespace}/pods/db", demoted)

    assert served.result(instance)["result"] == "drained"
    assert served.records("db")[0].evicted


@recipe("A log shipper")
def test_the_log_shipper_is_stopped_after_the_others_and_its_successor_is_not_chased(served):
    group = served.group(1)
    instance = group.instances[0]
    served.daemonset("fluent-bit", group, stop=1)
    served.daemonset("network-agent", group)
    served.pod("dns", on=instance, stop=1, spec=CRITICAL)

    served.cloud.terminate(instance.id)

    assert served.result(instance)["result"] == "drained"
    shipper, *successors = served.records("fluent-bit", on=instance)
    assert served.records("dns")[0].stopped <= shipper.sigterm
    assert shipper.evicted and shipper.stopped < action(served, instance).ended
    assert not any(record.evicted for record in (*successors, *served.records("network-agent", on=instance)))


@recipe("Pods that the autoscaler may not evict")
def test_a_rule_makes_safe_to_evict_false_wait(served):
    instance = served.group(1).instances[0]
    served.pod("batch", on=instance, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
    served.pod("agent", on=instance, labels={"cluster.x-k8s.io/drain": "skip"})
    served.cloud.terminate(instance.id)

    until_status(
        served, instance, lambda s: [p["rule"] for p in s["pods"]] == ["not-safe-to-evict"], "the wait"
    )
    served.kube.delete(f"/api/v1/namespaces/{served.namespace}/pods/batch")

    assert served.result(instance)["result"] == "drained"
    assert "/agent (rule cluster.x-k8s.io/drain)" in timeline(served.status(instance))
    until(lambda: served.records("agent")[0].killed, "the skipped pod to end with its machine")
