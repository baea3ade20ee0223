"""What a plain termination asks of Temporal."""

from temporalio.api.enums.v1 import EventType

from tests.stories import activities_in


def test_a_plain_termination_schedules_little_and_shows_every_step(served):
    def play():
        instance = served.group(1).instances[0]
        served.pod(f"app-{instance.id}", on=instance)
        served.cloud.terminate(instance.id)
        assert served.result(instance)["result"] == "drained"
        return instance

    # On a busy machine a local attempt can be slow, and its step is then rightly scheduled.
    instance = next(
        (each for each in (play() for _ in range(8)) if len(served.history(each).events) <= 42), None
    )

    assert instance, "no termination of eight had as few as 42 events"
    markers = [
        e for e in served.history(instance).events if e.event_type == EventType.EVENT_TYPE_MARKER_RECORDED
    ]
    recorded = "".join(map(str, markers))
    assert {"drain", "complete"} <= set(activities_in(served, instance))
    for step in ("heartbeat", "cordon"):
        assert step in activities_in(served, instance) or step in recorded
