"""One replica: builds its parts, runs them together, and hands its work over on SIGTERM."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

import structlog

from activities.aws.clients import Aws
from activities.aws.queue import Queue, find_queue
from activities.errors import Unavailable
from activities.kube.api import KubeApi
from activities.kube.cluster import Cluster
from activities.policy import apply_rules
from activities.services import Services
from activities.tasks import first_of
from worker.adoption import adopt_legacy_work
from worker.assembly import build_activities, build_services, check_secrets
from worker.connections import names_for, open_aws
from worker.health import Health
from worker.intake import Intake
from worker.lifeline import Lifeline
from worker.logs import configure_logging
from worker.namespace import enter_namespace, keep_up
from worker.runner import Runner, make_runtime
from worker.settings import Settings
from worker.temporal import Connector, Temporal
from worker.triage import Triage
from workflows.contract import HOOK_SYNC, SWEEP

log = structlog.get_logger()

# With Temporal away there is no one to hand over to, and its timeouts will do it later.
HANDOVER_TIMEOUT = 5.0


def serve(settings: Settings) -> None:
    configure_logging(settings.log_level, settings.log_format)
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
        check_secrets(settings)
        with_surge = any(
            policy.with_surge for policy in (settings, *(apply_rules(settings, [g]) for g in settings.groups))
        )
        cluster = Cluster(await KubeApi.load(settings.local_mode), with_surge=with_surge)
        await health.listen(settings.listen)
        queue = await _wait_for_queue(aws, settings.queue_name)
        temporal = Temporal(names_for(queue, settings), settings.takeover_time)
        services = build_services(settings, aws, queue, cluster, temporal)
        lifeline = Lifeline(temporal, services, queue.name)
        intake = Intake(aws, queue, Triage(services, temporal, lifeline), settings.polling_interval)
        try:
            await first_of(
                self._work(services, temporal, health),
                self._announce(services, temporal, health),
                intake.run(),
                lifeline.run(),
                adopt_legacy_work(cluster, queue.name, lifeline),
                cluster.run(),
                services.uptime.run(),
            )
        except Exception:
            await cluster.api.close()
            raise

    async def _work(self, services: Services, temporal: Temporal, health: Health) -> None:
        settings, runtime = self._settings, make_runtime(health.address_for_sdk_metrics())
        client = await enter_namespace(self._connector, temporal.names, runtime)
        activities = build_activities(services, settings)
        self._runner = Runner(
            client, temporal.names.task_queue, activities, services.uptime, settings.takeover_time
        )
        # Cancelling it would abandon its activities. `hand_over` ends it in good order.
        self._working = asyncio.create_task(self._runner.run())
        temporal.use(client)
        schedules = {SWEEP: settings.sweep_interval, HOOK_SYNC: settings.hook_sync_interval}
        await first_of(keep_up(temporal, schedules), _shielded(self._working))

    async def _announce(self, services: Services, temporal: Temporal, health: Health) -> None:
        def problem() -> str | None:
            if not (nodes := services.cluster.nodes).loaded:
                return f"the Nodes have not been listed yet: {nodes.problem or 'in progress'}"
            is_working = self._runner and self._runner.running and temporal.prepared
            return None if is_working else "the Temporal worker has not started yet"

        await services.aws.prepare(
            "autoscaling", "ec2", *(["elb", "elbv2"] if self._settings.with_deregister else [])
        )
        await health.become_ready(services.uptime, problem)
        log.info("ready", task_queue=temporal.names.task_queue)
        await asyncio.Future()

    async def hand_over(self) -> None:
        if self._runner:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._runner.shutdown(), HANDOVER_TIMEOUT)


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
