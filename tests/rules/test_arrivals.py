import asyncio
from types import SimpleNamespace

from activities.kube import arrivals


def test_a_drain_waits_for_the_cordons_that_are_expected_and_for_no_others():
    nodes = {name: SimpleNamespace(unschedulable=False) for name in ("doomed", "stale", "staying")}
    expected = arrivals.Arrivals(nodes.get)
    for name in ("doomed", "stale", "never joined"):
        expected.expect(name)

    async def story():
        waiting = asyncio.create_task(expected.cordoned())
        expected.forget("stale")
        await asyncio.sleep(0)
        assert not waiting.done()
        nodes["doomed"].unschedulable = True
        again = asyncio.create_task(expected.cordoned())
        await asyncio.sleep(0)
        assert again.done()
        await waiting

    asyncio.run(story())


def test_a_cordon_that_never_comes_is_not_awaited_for_ever(monkeypatch):
    monkeypatch.setattr(arrivals, "LONGEST_WAIT", 0.1)
    expected = arrivals.Arrivals(lambda _: SimpleNamespace(unschedulable=False))
    expected.expect("never cordoned")

    assert asyncio.run(asyncio.wait_for(expected.cordoned(), 60)) is None
