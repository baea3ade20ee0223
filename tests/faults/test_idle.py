"""What replicas with nothing to do ask of Temporal, and leave in its database."""

import asyncio
from contextlib import ExitStack

import pytest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client

from lab.processes import Process, clean_environment
from lab.temporal import TemporalServer
from lab.waiting import until
from tests.stories import errors
from worker.search import can_search
from worker.temporal import Temporal
from worker.visibility import list_open
from workflows.runtime.names import Names


@pytest.fixture
def server(lab, tmp_path, request):
    settings = [f"--dynamic-config-value={each}" for each in getattr(request, "param", ())]
    with ExitStack() as cleanup:

        def start(program, *args, **env):
            env = {**clean_environment(), "HOME": str(tmp_path), **env}
            process = Process([lab.program(program), *args, *settings], tmp_path / "temporal.log", env)
            cleanup.callback(process.kill)
            return process

        server = TemporalServer(start, lab.loop, tmp_path / "temporal.db")
        server.launch()
        server.finish()
        yield server


def test_idle_replicas_store_nothing_that_outlives_the_retention(server, site):
    client = server.client("default")
    flags = ["--temporal-address", server.address, "--temporal-namespace", "default", "--sweep-interval", "1"]

    def sweeps():
        return site.run(client.count_workflows("WorkflowType = 'Sweep'")).count

    async def lengths_of_endless_histories():
        runs = client.list_workflows("WorkflowType IN ('DrainSlots', 'Census')")
        handles = [client.get_workflow_handle(run.id, run_id=run.run_id) async for run in runs]
        return {each.run_id: (await each.describe()).history_length for each in handles}

    site.worker(*flags)
    until(lambda: sweeps() >= 2, "the first sweeps")
    lengths = site.run(lengths_of_endless_histories())
    site.workers(2, *flags)
    until(lambda: sweeps() >= 7, "enough sweeps to span a round of upkeep")

    # A run that is being started has its history a moment before its own row.
    until(lambda: server.orphan_histories() == 0, "every history to belong to a run", 5)
    assert len(lengths) == 2 and site.run(lengths_of_endless_histories()) == lengths
    assert errors(site) == []


@pytest.mark.parametrize("server", [['frontend.keepAliveMaxConnectionAge="1s"']], indirect=True)
def test_a_connection_that_the_server_retires_is_no_outage(server, lab):
    polls = []

    async def keep_calling(call):
        temporal = Temporal(Names(account="1", region="r", queue="q"), 3)
        temporal.use(client := await Client.connect(server.address))
        poll = PollActivityTaskQueueRequest(namespace="default", task_queue=TaskQueue(name="idle"))
        for _ in range(20):
            # As in a worker, the old connection lives on for the poll that is open on it.
            polls.append(asyncio.create_task(client.workflow_service.poll_activity_task_queue(poll)))
            await asyncio.sleep(0.3)
            await call(temporal, client)

    calls = [
        lambda temporal, _: temporal.probe(),
        lambda _, client: list_open(client, "WorkflowType = 'Termination'", 30),
        lambda _, client: can_search(client),
    ]

    async def failures():
        ends = await asyncio.gather(*map(keep_calling, calls * 16), return_exceptions=True)
        for poll in polls:
            poll.cancel()
        await asyncio.gather(*polls, return_exceptions=True)
        return [str(end) for end in ends if end]

    assert lab.loop.run(failures()) == []
