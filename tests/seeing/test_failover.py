from lab.waiting import until
from tests.drop_in.old_tool import events_of
from tests.stories import blocked_drain, errors, metric, unblock

GAUGES = ("terminating_instances_count", "draining_instances_count", "blocked_drains")


def test_sums_over_replicas_stay_true_through_a_kill_and_replay(site):
    def until_gauges_read(workers, value):
        until(
            lambda: [metric(workers, name) for name in GAUGES] == [value] * 3, f"the gauges to read {value}"
        )

    first = site.worker("--sweep-interval=0")
    earlier = site.group().instances[0]
    site.cloud.terminate(earlier.id)
    instance = blocked_drain(site)
    site.result(earlier)
    second = site.worker("--sweep-interval=0")
    until_gauges_read([first, second], 1)
    assert metric([first, second], "successful_events_total") == 1

    first.kill()  # Prometheus would keep the count of 1 that this worker reported.

    until_gauges_read([second], 1)
    # The second worker answers this query by replaying the whole run.
    assert site.status(earlier)["result"] == "drained"
    assert metric([second], "runs_total") == 0
    unblock(site)
    site.result(instance)
    for name in ("runs_total", "successful_events_total", "successful_node_drain_total"):
        assert metric([second], name) == 1
    assert metric([second], "step_duration_seconds_count", step="drain") == 1
    assert {len(events) for events in events_of(site, instance).values()} == {1}
    until_gauges_read([second], 0)
    finishes = [line["instance"] for line in second.logs() if line["event"].startswith("finished")]
    assert finishes == [instance.id]
    assert errors(site) == []
