from prometheus_client.parser import text_string_to_metric_families

from lab.waiting import until
from tests.stories import action, errors, metric

MIB = 2**20


def samples(worker):
    families = text_string_to_metric_families(worker.metrics())
    return {(s.name, *sorted(s.labels.items())): s.value for family in families for s in family.samples}


def test_bursts_far_above_the_slots_expire_no_hook_and_leave_nothing_behind_in_the_worker(site):
    options = {"--max-drain-concurrency": "4", "--polling-interval": "2s", "--takeover-time": "9s"}
    worker = site.worker("--sweep-interval", "0", *(word for pair in options.items() for word in pair))

    def burst():
        before, terminating = metric([worker], "runs_total"), site.group(20, heartbeat_timeout=30).instances
        for instance in terminating:
            site.cloud.terminate(instance.id)
        assert [site.result(instance)["result"] for instance in terminating] == ["drained"] * 20
        assert {action(site, instance).outcome for instance in terminating} == {"CONTINUE"}
        until(lambda: metric([worker], "runs_total") == before + 20, "the runs to be counted")
        return terminating, samples(worker)

    (_, first), (terminating, second) = burst(), burst()

    ours = [{key for key in each if key[0].startswith("lifecycle_manager_")} for each in (first, second)]
    assert ours[0] == ours[1]
    assert not any(word in repr(key) for key in second for word in (terminating[0].id, terminating[0].group))
    memory = ("process_resident_memory_bytes",)
    assert second[memory] - first[memory] < 20 * MIB
    assert errors(site) == []
    # No other test shows that --polling-interval and --takeover-time take effect.
    polls = site.cloud.calls_to("ReceiveMessage", site.access_key)
    # A replica that has fallen behind polls for 1 s, whatever the setting.
    assert {call.params["WaitTimeSeconds"] for call in polls} - {1} == {2}
    scheduled = [
        event.activity_task_scheduled_event_attributes for event in site.history(terminating[0]).events
    ]
    assert {each.heartbeat_timeout.seconds for each in scheduled if each.activity_id} == {9}
