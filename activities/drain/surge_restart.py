"""Surges by a rollout restart, for workers that may not patch pods, and undoes a restart that got nowhere."""

from datetime import UTC, datetime

import structlog

from activities.drain.surge_plan import Workload, restart_origin
from activities.drain.surge_replicas import replicas_of
from activities.drain.surge_requests import Rewritten
from activities.kube.cluster import Cluster
from activities.kube.deployments import (
    OWN_RESTART_ANNOTATION,
    RESTART_ANNOTATION,
    Deployment,
    parse_deployment,
)
from activities.model.errors import Denied

log = structlog.get_logger()


async def restart(cluster: Cluster, deployment: Deployment) -> None:
    now = datetime.now(UTC).isoformat()
    try:
        await _set_restart(cluster, deployment, now, now)
    except Denied as denied:
        cluster.restarting.turn_off(denied)
        return
    cluster.restarting.works()
    log.info("deployment restarted for a surge", deployment=deployment.full_name)


async def undo_restart(cluster: Cluster, known: Deployment) -> None:
    """Put the template back as it was, if the restart is ours and none of its pods is Ready."""
    # The informer may not show the restart yet, and the workers may list Deployments but not get one.
    path, by_name = known.path.rpartition("/")[0], f"metadata.name={known.name}"
    listed = [item async for page in cluster.api.pages(path, fieldSelector=by_name) for item in page["items"]]
    for deployment in map(parse_deployment, listed):
        replicas = await replicas_of(cluster.api, deployment) if deployment.restart_is_ours else ()
        if origin := restart_origin(Workload(deployment=deployment, replicas=tuple(replicas))):
            await _set_restart(cluster, deployment, origin.pod.restarted_at, origin.own_restart)
            log.info("restart undone", deployment=deployment.full_name)


async def _set_restart(cluster: Cluster, deployment: Deployment, at: str | None, own: str | None) -> None:
    template = {"metadata": {"annotations": {RESTART_ANNOTATION: at, OWN_RESTART_ANNOTATION: own}}}
    patch = {"metadata": {"resourceVersion": deployment.version}, "spec": {"template": template}}
    if parse_deployment(await cluster.api.call("PATCH", deployment.path, patch)).restarted_at != at:
        raise Rewritten
