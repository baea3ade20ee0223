"""Keeps a copy of a run that was replayed for a query from writing history.

To answer a query, the SDK also applies the events that no workflow task has taken yet, and then caches that
copy. If the run's next task comes to the same worker, its events reach the code in two batches, where a replay
sees one. Commands can then come in another order, and the history never replays again.
"""

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

# The SDK's id for a query that came by itself, and not with a workflow task.
LONE_QUERY = "legacy_query"


class GuardedRunner(SandboxedWorkflowRunner):
    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        activate = instance.activate
        has_just_replayed = is_for_queries = False

        def guarded(act: WorkflowActivation) -> WorkflowActivationCompletion:
            nonlocal has_just_replayed, is_for_queries
            if any(job.query_workflow.query_id == LONE_QUERY for job in act.jobs):
                is_for_queries |= has_just_replayed
            elif not any(
                job.HasField("query_workflow") or job.HasField("remove_from_cache") for job in act.jobs
            ):
                if is_for_queries and not act.is_replaying:
                    # A failed task drops the copy, and Temporal retries it at once.
                    refusal = WorkflowActivationCompletion(run_id=act.run_id)
                    refusal.failed.failure.message = (
                        "this copy of the run was made for a query; replaying anew"
                    )
                    return refusal
                has_just_replayed = act.is_replaying
            return activate(act)

        instance.activate = guarded  # type: ignore[method-assign]
        return instance
