"""A site's faults reach its own workers and nobody else. kubectl and temporal stand in for the workers."""

import json
import socket

import pytest
import urllib3

from lab.waiting import until


def kubectl(site, *args):
    return site.lab.run("kubectl", *args, env={"KUBECONFIG": str(site.kubeconfig)})


def request(site, path, **options):
    config = json.loads(site.kubeconfig.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    pool = urllib3.PoolManager(ca_certs=cluster["certificate-authority"], retries=False)
    headers = {"Authorization": f"Bearer {user['token']}"}
    return pool.request("GET", cluster["server"] + path, headers=headers, **options)


def test_an_outage_refuses_or_ignores_one_site_only(make_site):
    site, neighbour = make_site(), make_site()
    watch = request(site, "/api/v1/nodes?watch=1", preload_content=False, timeout=30)

    with site.outage("kubernetes"):
        with pytest.raises(urllib3.exceptions.ProtocolError):
            watch.read()
        with pytest.raises(urllib3.exceptions.NewConnectionError):
            request(site, "/version")
        assert request(neighbour, "/version").status == 200
    with site.outage("kubernetes", hang=True), pytest.raises(urllib3.exceptions.TimeoutError):
        request(site, "/version", timeout=0.3)

    assert request(site, "/version").status == 200


def test_temporal_returns_after_an_outage(site):
    host, port = site.temporal_address.split(":")
    with site.outage("temporal"), pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))

    assert site.temporal("workflow", "list", "--address", site.temporal_address).returncode == 0
    assert site.status("i-0123456789abcdef0") is None


def test_an_intercepted_request_can_be_failed_or_preceded(make_site):
    site = make_site(intercept=True)
    [instance] = site.group().instances
    pods = f"/api/v1/namespaces/{site.namespace}/pods"
    site.kubernetes_fault("GET", "/pods$", status=503)
    assert request(site, pods).status == 503

    watch = request(site, f"{pods}?watch=1", preload_content=False, timeout=30)
    site.before_request("GET", "/pods$", lambda: site.pod("late", on=instance))

    assert len(request(site, pods).json()["items"]) == 1
    assert json.loads(next(iter(watch)))["object"]["metadata"]["name"] == "late"
    assert [each.status for each in site.requests] == [503, 200, 200]
    assert kubectl(site, "cordon", site.node_name(instance)).returncode == 0


def test_workers_may_do_only_what_the_rules_grant(make_site):
    site = make_site(rules=[{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}])

    until(lambda: request(site, "/api/v1/nodes").status == 200, "the binding to apply")
    assert request(site, "/api/v1/pods").status == 403
