"""Apart from the cutover's tests, because every worker of the lab's one cluster adopts such a Node."""

from tests.drop_in.old_tool import leave_in_progress
from tests.stories import until_released


def test_work_in_progress_that_names_no_queue_is_adopted_by_a_running_worker(served):
    group = served.group()
    [instance] = group.instances
    served.pod("app", on=instance)

    leave_in_progress(served, group, instance, queue="")

    assert until_released(served, instance).outcome == "CONTINUE"
    assert [record.evicted for record in served.records("app")] == [True]
