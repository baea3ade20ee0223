"""One replica: builds its parts, runs them together, and hands its work over on SIGTERM."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

import structlog

from activities.aws.balancers import Balancers
from activities.aws.clients import Aws
from activities.aws.hooks import Hooks
from activities.aws.instances import Instances
from activities.aws.queue import Queue, find_queue
from activities.errors import Unavailable
from activities.hooks.sync import HookSyncActivities
from activities.kube.api import KubeApi
from activities.kube.cluster import Cluster
from activities.kube.cordon import NodeEditor
from activities.ownership import Identifier, Scope
from activities.slots import SlotActivities
from activities.sweep import SweepActivities
from activities.tasks import first_of
from activities.termination import TerminationActivities
from activities.uptime import Uptime
from worker.connections import names_for, open_aws
from worker.health import Health
from worker.intake import Intake
from worker.lifeline import Lifeline
from worker.logs import configure_logging
from worker.namespace import enter_namespace, keep_up
from worker.runner import Runner, activities_of, make_runtime
from worker.settings import Settings
from worker.temporal import Connector, Temporal
from workflows.contract import HOOK_SYNC, SWEEP

log = structlog.get_logger()

# With Temporal away there is no one to hand over to, and its timeouts will do it later.
HANDOVER_TIMEOUT = 5.0


def serve(settings: Settings) -> None:
    configure_logging(settings.log_level)
    asyncio.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    process = Process(settings)
    await first_of(process.run(), stop.wait())
    log.info("stopping")
    await process.hand_over()
    sys.stderr.flush()
    os._exit(0)  # A thread may be in a long poll, which nothing can interrupt.


class Process:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connector = Connector(settings)
        self._runner: Runner | None = None
        self._working: asyncio.Task[None] | None = None

    async def run(self) -> None:
        settings, aws, health = self._settings, open_aws(self._settings), Health()
        cluster = Cluster(await KubeApi.load(settings.local_mode))
        await health.listen(settings.listen)
        queue = await _wait_for_queue(aws, settings.queue_name)
        temporal = Temporal(names_for(queue, settings), settings.takeover_time)
        probes = {
            "Kubernetes": cluster.probe,
            "Temporal": temporal.probe,
            "AWS": lambda: aws.call("sqs", "get_queue_url", QueueName=queue.name),
        }
        uptime = Uptime(probes, frozen_after=settings.takeover_time)
        steps = _build_activities(settings, aws, queue, cluster, uptime)
        lifeline = Lifeline(temporal, steps, queue.name)
        intake = Intake(aws, queue, steps.identifier.scope, cluster, lifeline, settings.polling_interval)
        sweep = SweepActivities(aws, queue, steps.hooks, steps.identifier, temporal)
        hook_sync = HookSyncActivities(aws, queue, settings.groups)
        schedules = {SWEEP: settings.sweep_interval, HOOK_SYNC: settings.hook_sync_interval}

        async def work() -> None:
            client = await enter_namespace(self._connector, temporal.names, make_runtime())
            activities = activities_of(steps, sweep, hook_sync, SlotActivities())
            self._runner = Runner(
                client, temporal.names.task_queue, activities, uptime, settings.takeover_time
            )
            self._working = asyncio.create_task(self._runner.run())
            temporal.use(client)
            await first_of(keep_up(temporal, schedules), _shielded(self._working))

        async def announce() -> None:
            await aws.prepare("autoscaling", "ec2", *(["elb", "elbv2"] if settings.with_deregister else []))
            await health.become_ready(uptime, lambda: self._problem(cluster))
            log.info("ready", queue=queue.name, task_queue=temporal.names.task_queue)
            await asyncio.Future()

        try:
            await first_of(work(), announce(), intake.run(), lifeline.run(), cluster.run(), uptime.run())
        except Exception:
            await cluster.api.close()
            raise

    async def hand_over(self) -> None:
        if self._runner:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._runner.shutdown(), HANDOVER_TIMEOUT)

    def _problem(self, cluster: Cluster) -> str | None:
        if not cluster.nodes.loaded:
            return f"the Nodes have not been listed yet: {cluster.nodes.problem or 'in progress'}"
        return None if self._runner and self._runner.running else "the Temporal worker has not started yet"


async def _shielded(task: "asyncio.Task[None]") -> None:
    await asyncio.shield(task)


async def _wait_for_queue(aws: Aws, name: str) -> Queue:
    said = ""
    while True:
        try:
            return await find_queue(aws, name)
        except Unavailable as error:
            if str(error) != said:
                log.warning("waiting for AWS", cause=(said := str(error)))
            await asyncio.sleep(1)


def _build_activities(
    settings: Settings, aws: Aws, queue: Queue, cluster: Cluster, uptime: Uptime
) -> TerminationActivities:
    hooks, instances = Hooks(aws), Instances(aws)
    scope = Scope(
        cluster_name=settings.cluster_name, hook_names=settings.hook_name, managed_tag=settings.managed_tag
    )
    return TerminationActivities(
        cluster=cluster,
        editor=NodeEditor(cluster, queue.name),
        hooks=hooks,
        instances=instances,
        balancers=Balancers(aws, settings.balancer_api_rate),
        identifier=Identifier(scope, queue, cluster, hooks, instances, settings, settings.groups),
        uptime=uptime,
    )
