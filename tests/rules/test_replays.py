"""The activations are those that a worker gets when a query and two signals wait for it together."""

from types import SimpleNamespace

import pytest
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from worker.server.runner import sandbox

REPLAYED = WorkflowActivation(is_replaying=True, jobs=[{"signal_workflow": {}}])
LIVE = WorkflowActivation(jobs=[{"signal_workflow": {}}])
QUERY = WorkflowActivation(is_replaying=True, jobs=[{"query_workflow": {"query_id": "legacy_query"}}])
EVICTION = WorkflowActivation(jobs=[{"remove_from_cache": {}}])


@pytest.fixture
def outcomes(monkeypatch):
    copy = SimpleNamespace(activate=lambda _: WorkflowActivationCompletion(successful={}))
    monkeypatch.setattr(SandboxedWorkflowRunner, "create_instance", lambda *_: copy)
    activate = sandbox().create_instance(None).activate
    return lambda *activations: [activate(each).WhichOneof("status") for each in activations]


def test_a_copy_that_was_replayed_for_a_query_answers_queries_but_takes_no_task(outcomes):
    assert outcomes(REPLAYED, QUERY, QUERY, LIVE, EVICTION) == [*["successful"] * 3, "failed", "successful"]


def test_a_copy_that_was_replayed_for_a_task_goes_on_after_queries(outcomes):
    assert outcomes(REPLAYED, LIVE, QUERY, LIVE) == ["successful"] * 4
