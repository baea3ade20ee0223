"""The chart's options for connecting to Temporal, tried against real servers."""

import asyncio
import ssl
from contextlib import ExitStack, closing, suppress

import pytest
import yaml
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client

from lab.processes import LOOPBACK, Process, clean_environment, free_port
from lab.shipped import CHART
from lab.waiting import until


@pytest.fixture
def mutual_tls_address(lab):
    """Put the lab's Temporal behind a listener that demands the lab's certificate, and give its address."""
    credentials = lab.control_plane.credentials
    context = credentials.server_context()
    context.set_alpn_protocols(["h2"])
    context.load_verify_locations(credentials.certificate)
    context.verify_mode = ssl.CERT_REQUIRED

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        upstream = await asyncio.open_connection(LOOPBACK, lab.temporal_server.port)
        await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    async def close():
        server.close()

    server = lab.loop.run(asyncio.start_server(relay, LOOPBACK, 0, ssl=context))
    yield f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
    lab.loop.run(close())


def test_a_worker_waits_for_its_secret_then_connects_with_mutual_tls(
    site, release, mutual_tls_address, caplog
):
    group, credentials = site.group(), site.lab.control_plane.credentials
    certificate, key = credentials.certificate.read_text(), credentials.key.read_text()
    temporal = {
        "address": mutual_tls_address,
        "apiKey": {"secretName": "temporal"},
        "tls": {"clientSecretName": "temporal", "caSecretName": "temporal"},
    }
    release.apply({"replicas": 1, "temporal": temporal, "nodeSelector": {"lab/group": group.name}})
    until(lambda: "secrets/temporal does not exist" in caplog.text, "the kubelet to miss the Secret")

    data = {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate, "api-key": "dummy"}
    secret = {"metadata": {"name": "temporal"}, "stringData": data}
    site.kube.create(f"/api/v1/namespaces/{release.namespace}/secrets", secret)
    release.wait_rolled_out()

    [pod], [worker] = release.pods(), site.started_workers
    [container] = pod["spec"]["containers"]
    for probe in ("startupProbe", "livenessProbe"):
        assert worker.probe(container[probe]["httpGet"]["path"]) == 200

    worker.kill()
    until(lambda: len(site.started_workers) == 2, "the container to restart")
    site.cloud.delete_group(group.name)
    until(lambda: not site.started_workers[1].alive, "the process to end with its instance")


def test_the_one_pod_server_keeps_its_runs_across_a_kill(lab, tmp_path):
    values = (
        "queueName=q,region=us-east-1,image.repository=x,temporalServer.enabled=true,temporal.namespace=ours"
    )
    rendered = lab.run("helm", "template", str(CHART), f"--set={values}", "-s", "templates/temporal.yaml")
    [server] = [each for each in yaml.safe_load_all(rendered.stdout) if each["kind"] == "StatefulSet"]
    [container] = server["spec"]["template"]["spec"]["containers"]
    port = free_port()
    local = {"--ip": LOOPBACK, "--port": port, "--ui-port": free_port(), "--db-filename": tmp_path / "db"}
    flags = [(arg, arg.partition("=")[0]) for arg in container["args"]]
    args = [f"{flag}={local[flag]}" if flag in local else arg for arg, flag in flags]
    env = {**clean_environment(), "HOME": str(tmp_path / "none"), "TEMPORAL_VERSION_CHECK_DISABLED": "true"}

    def start(cleanup, log):
        server = Process([lab.program("temporal"), *args], tmp_path / log, env)
        cleanup.callback(server.kill)
        server.wait_until(lambda: "Temporal UI:" in server.output(), "Temporal")
        client = lab.loop.run(Client.connect(f"{LOOPBACK}:{port}", namespace="ours"))
        request = DescribeNamespaceRequest(namespace="ours")
        lab.loop.run(client.workflow_service.describe_namespace(request, retry=True))
        return client

    with ExitStack() as cleanup:
        run = lab.loop.run(start(cleanup, "first.log").start_workflow("Any", id="kept", task_queue="nobody"))
    with ExitStack() as cleanup:
        found = lab.loop.run(start(cleanup, "second.log").get_workflow_handle("kept").describe())

    assert found.run_id == run.result_run_id
    assert not (tmp_path / "none").exists()  # In the pod, the home folder is read-only.
