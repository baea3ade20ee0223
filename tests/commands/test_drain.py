import os
import signal

from lab.processes import Process
from lab.site.workers import PRODUCT, PRODUCT_FOLDER
from lab.waiting import until
from tests.stories import action, blocked_node, is_cordoned


def test_a_node_drained_by_hand_stays_cordoned_until_it_is_undrained(served, command):
    group = served.group(2)
    instance, node = group.instances[0], served.node_name(group.instances[0])
    served.deployment("web", 1, group, on=instance)
    balancer = served.cloud.create_target_group(served.name[:30], delay=0)
    for each in group.instances:
        served.cloud.register(balancer, each.id)

    drained = command(served, "drain", node, "--reason", "new kernel").out

    assert "received manual drain (new kernel)" in drained
    assert drained.endswith(f"lifecycle-manager undrain {node}\n")
    assert is_cordoned(served, instance) and served.pods("web", on=instance) == []
    assert served.cloud.targets(balancer).get((instance.id, 80)) != "healthy"
    assert served.cloud.actions(instance.id) == []

    assert "are undone" in command(served, "undrain", node).out

    assert not is_cordoned(served, instance)
    until(lambda: served.cloud.targets(balancer).get((instance.id, 80)) == "healthy", "the target to return")
    assert "nothing of ours" in command(served, "undrain", instance.id, "-o", "json").json["answer"]
    assert "has no Node for nosuch" in command(served, "drain", "nosuch", expect=2).err
    served.cloud.delete_balancer(balancer)


def test_with_terminate_the_group_replaces_the_instance_once_it_is_empty(served, command):
    group = served.group(2)
    instance = group.instances[0]
    served.deployment("web", 1, group, on=instance)

    drained = command(served, "drain", instance.id, "--terminate", "-o", "json")

    assert (drained.json["result"], action(served, instance).outcome) == ("drained", "CONTINUE")
    assert "undrain" not in drained.err
    assert served.records("web", on=instance)[0].stopped <= action(served, instance).started
    assert served.node(instance) is None
    until(
        lambda: len({each.id for each in served.cloud.group(group.name).instances} - {instance.id}) == 2,
        "a new one",
    )


def test_a_refused_replacement_is_a_failure_that_says_how_to_undo_the_drain(make_site, command):
    refused = ["autoscaling:TerminateInstanceInAutoScalingGroup", "autoscaling:DescribeAutoScalingGroups"]
    site = make_site(policy={"Statement": {"Effect": "Allow", "NotAction": refused}})
    site.worker("--sweep-interval", "0")
    [instance] = site.group().instances

    failure = command(site, "drain", instance.id, "--terminate", expect=1)

    assert f"not replaced: permission denied: grant {refused[0]}" in failure.err
    assert "lifecycle-manager undrain" in failure.out and is_cordoned(site, instance)
    assert "Group unchecked is held" in command(site, "hold", "--group", "unchecked").out


def test_a_drain_outlives_its_command_and_abort_puts_the_node_back(served, command, tmp_path):
    instance = blocked_node(served)
    node = served.node_name(instance)
    drain = Process([*PRODUCT, "drain", node], tmp_path / "drain.log", served.env(), PRODUCT_FOLDER)
    try:
        drain.wait_until(lambda: "# call the drain off" in drain.output(), "the blocker to be shown")
        os.kill(drain.pid, signal.SIGINT)
        until(lambda: not drain.alive, "the command to end")
    finally:
        drain.kill()

    assert drain.exit_code == 1 and "Traceback" not in drain.output()
    assert f"lifecycle-manager status {node} --watch" in drain.output()
    assert served.status(instance)["step"] == "drain"
    assert "is still at work" in command(served, "undrain", node, expect=2).err

    assert "No pod dies" in command(served, "abort", node, "--yes").out

    assert served.result(instance)["result"] == "aborted"
    assert not is_cordoned(served, instance) and served.records("stuck")[0].stopped is None
