"""What an installation of keikoproj/lifecycle-manager 0.6.7 grants, passes, shows and leaves behind."""

import json

import click

from tests.stories import action, hook_message
from worker.cli import cli
from worker.options import FLAG_FIELDS, with_settings

_ACTIONS = {
    "autoscaling": "DescribeLifecycleHooks CompleteLifecycleAction RecordLifecycleActionHeartbeat",
    "sqs": "ReceiveMessage DeleteMessage GetQueueUrl",
    "ec2": "DescribeInstances",
    "elasticloadbalancing": "DescribeLoadBalancers DescribeInstanceHealth DeregisterInstancesFromLoadBalancer"
    " DescribeTargetGroups DescribeTargetHealth DeregisterTargets",
}
POLICY = {
    "Statement": {
        "Effect": "Allow",
        "Action": [f"{service}:{name}" for service, names in _ACTIONS.items() for name in names.split()],
    }
}
RULES = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "patch"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
    {"apiGroups": [""], "resources": ["pods/eviction", "events"], "verbs": ["create"]},
    {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["get"]},
]
GAUGES = (
    "terminating_instances_count",
    "draining_instances_count",
    "deregistering_instances_count",
    "average_duration_seconds",
)
COUNTERS = (
    "successful_events_total",
    "failed_events_total",
    "rejected_events_total",
    "successful_node_drain_total",
    "failed_node_drain_total",
    "successful_node_delete_total",
    "failed_node_delete_total",
    "successful_lb_deregister_total",
    "failed_lb_deregister_total",
)
IN_PROGRESS = "lifecycle-manager.keikoproj.io/in-progress"
QUEUE_NAME = "lifecycle-manager.keikoproj.io/queue-name"


def settings_of(command, *args):
    """Return the settings that the command would read from these arguments and the environment."""
    options = cli.commands[command].params
    fields = [option.name for option in options if option.name in FLAG_FIELDS]
    report = with_settings(fields)(lambda settings, **_: settings)
    return click.Command(command, params=options, callback=report).main(args, standalone_mode=False)


def events_of(site, instance):
    """Return the Node's events by reason, each as its type and the fields of its message."""
    found = {}
    selector = (
        f"involvedObject.kind=Node,involvedObject.name={site.node_name(instance)},source=lifecycle-manager"
    )
    for event in site.kube.list("/api/v1/namespaces/default/events", fieldSelector=selector):
        found.setdefault(event["reason"], []).append({"type": event["type"], **json.loads(event["message"])})
    return found


def leave_in_progress(site, group, instance, queue, about=None):
    """Leave a termination as the old tool does: its message is off the queue, and is kept on the Node."""
    site.cloud.terminate((about := about or instance).id, notify=False)
    message = hook_message(about.id, group.name, LifecycleActionToken=action(site, about).token)
    annotate(site, instance, json.dumps({"MessageId": "1", "Body": json.dumps(message)}), queue)


def annotate(site, instance, text, queue):
    annotations = {IN_PROGRESS: text, QUEUE_NAME: queue}
    site.kube.patch(f"/api/v1/nodes/{site.node_name(instance)}", {"metadata": {"annotations": annotations}})
