"""This is kept apart from the cutover tests, because every worker in the lab adopts a Node that names no queue."""

from tests.drop_in.old_tool import leave_in_progress
from tests.stories import until_released


def test_work_in_progress_that_names_no_queue_is_adopted_by_a_running_worker(served):
    group = served.group()
    [instance] = group.instances
    served.pod("app", on=instance)

    leave_in_progress(served, group, instance, queue="")

    assert until_released(served, instance).outcome == "CONTINUE"
    assert [record.evicted for record in served.records("app")] == [True]
