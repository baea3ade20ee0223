"""A site's workers hold what `deploy/` grants and nothing more, so any test can find a missing permission."""

import pytest
from botocore.exceptions import ClientError


def may(site, *request):
    answer = site.lab.run("kubectl", "auth", "can-i", *request, env={"KUBECONFIG": str(site.kubeconfig)})
    return {"yes": True, "no": False}[answer.stdout.strip()]


def test_workers_are_bound_by_the_charts_rules(site):
    assert may(site, "patch", "nodes")
    assert may(site, "patch", "pods", "--all-namespaces")
    assert may(site, "patch", "pods", "--subresource=status", "--all-namespaces")
    assert may(site, "create", "events", "--namespace=default")
    assert not may(site, "create", "events", "--namespace=kube-system")
    assert not may(site, "list", "secrets", "--all-namespaces")


def test_workers_are_bound_by_the_iam_policy(site):
    sqs = site.cloud.client("sqs", site.access_key)

    url = sqs.get_queue_url(QueueName=site.queue.name)["QueueUrl"]

    with pytest.raises(ClientError, match="sqs:SendMessage"):
        sqs.send_message(QueueUrl=url, MessageBody="{}")
