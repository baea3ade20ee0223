"""Runs the checks of `doctor`. A service that cannot be reached becomes a finding, and the other checks go on."""

from collections.abc import Iterator
from contextlib import contextmanager

from activities.aws.patient import PatientAws
from activities.aws.queue import find_queue
from activities.hooks.node_groups import find_node_groups
from activities.kube.api import KubeApi
from activities.model.errors import Denied, Misconfigured, Unavailable
from worker.commands.checks.findings import Finding, failed, misconfigured
from worker.commands.checks.gates import check_gates
from worker.commands.checks.groups import check_groups
from worker.commands.checks.permissions import check_aws, check_kubernetes
from worker.commands.checks.queue import check_queue
from worker.commands.checks.temporal import check_temporal
from worker.connections import names_for, open_aws
from worker.settings import Settings


async def examine(settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    aws = queue = groups = None
    with _errors_as_findings(findings, "queue"):
        aws = open_aws(settings, PatientAws)
        queue = await find_queue(aws, settings.queue_name)
        findings += await check_queue(aws, queue)
    with _errors_as_findings(findings, "Temporal"):
        findings += await check_temporal(settings, names_for(queue, settings) if queue else None)
    with _errors_as_findings(findings, "Kubernetes"):
        api = await KubeApi.load(settings.local_mode)
        try:
            findings += await check_kubernetes(api, settings)
            with _errors_as_findings(findings, "groups"):
                if aws and queue:
                    groups = await find_node_groups(api, aws, settings.managed_tag, settings.cluster_name)
        finally:
            await api.close()
    if aws and queue:
        with _errors_as_findings(findings, "AWS permissions"):
            findings += await check_aws(aws, queue, settings, groups[0].name if groups else None)
        with _errors_as_findings(findings, "groups"):
            findings += await check_groups(aws, queue, settings, groups) if groups is not None else []
        with _errors_as_findings(findings, "gates"):
            findings += await check_gates(aws, settings.all_gates)
    return findings


@contextmanager
def _errors_as_findings(findings: list[Finding], check: str) -> Iterator[None]:
    try:
        yield
    except Misconfigured as error:
        findings.append(misconfigured(check, error))
    except Denied as denied:
        findings.append(failed(check, "it cannot be checked", f"grant {denied.permission}"))
    except Unavailable as error:
        findings.append(
            failed(check, str(error), "check the address, the network and the credentials; try again")
        )
