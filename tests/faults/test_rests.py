"""A wait with nothing to do seldom heartbeats, and still goes on within seconds when there is work again."""

import time

import pytest

from lab.bench import histories
from lab.waiting import until
from tests.stories import (
    action,
    blocked_drain,
    draining_worker,
    errors,
    let_heartbeats_pass,
    pending,
    unblock,
    until_idle,
    until_status,
)

TAKEOVER_TIME = 3
# With this, a resting activity times out only after 200 s, which is longer than any test here waits.
SLOW_TAKEOVER = ("--takeover-time", "10")


def until_resting(site, instance, name="drain", takeover_time=TAKEOVER_TIME):
    def resting():
        found = pending(site, instance, name)
        is_slow = found and found.activity_options.heartbeat_timeout.seconds > takeover_time
        return is_slow and found.last_worker_identity and found

    return until(resting, f"{name} to rest")


def test_a_resting_drain_is_not_billed_by_the_second_and_obeys_orders(site):
    site.worker("--sweep-interval", "0")
    instance = blocked_drain(site, heartbeat_timeout=15, global_timeout=36000)
    until_resting(site, instance)
    before, began = histories.actions(site), time.monotonic()

    let_heartbeats_pass(site, instance, 3)

    beats = (histories.actions(site) - before)["grpc_RecordActivityTaskHeartbeat"]
    assert before["grpc_RecordActivityTaskHeartbeat"] > 5 and beats < (time.monotonic() - began) / 3
    site.signal(instance, "hold")
    until_idle(site, instance)
    assert site.status(instance)["patience_left"] < 880
    site.signal(instance, "resume")
    site.signal(instance, "force")
    assert site.result(instance)["result"] == "forced"
    assert errors(site) == []


@pytest.mark.parametrize("end", ["kill", "freeze"])
def test_a_budget_that_relents_wakes_a_drain_whose_worker_has_gone(site, end):
    site.workers(2, *SLOW_TAKEOVER)
    instance = blocked_drain(site)
    until_resting(site, instance, takeover_time=10)
    getattr(draining_worker(site, instance), end)()

    unblock(site)

    assert site.result(instance)["result"] == "drained"
    assert site.records("stuck", on=instance)[0].evicted
    assert errors(site) == []


def test_a_rest_ends_in_time_for_the_patience_to_run_out(site):
    site.worker("--drain-timeout", "70", "--drain-retries", "1")
    instance = blocked_drain(site)

    until_resting(site, instance)

    assert site.result(instance, timeout=120)["result"] == "forced"
    assert site.records("stuck", on=instance)[0].sigterm >= action(site, instance).started + 70
    assert errors(site) == []


def test_a_wait_for_a_balancer_rests_and_ends_with_its_delay_though_its_worker_has_died(site, balancer):
    workers = site.workers(2, *SLOW_TAKEOVER)
    instance, _ = members = site.group(2).instances
    balancer(members, delay=40)
    site.cloud.terminate(instance.id)
    resting = until_resting(site, instance, "wait_for_balancers", takeover_time=10)

    next(each for each in workers if each.identity == resting.last_worker_identity).kill()

    assert site.result(instance, timeout=120)["result"] == "drained"
    assert action(site, instance).ended >= action(site, instance).started + 40
    assert errors(site) == []


def test_a_pod_that_the_budget_lets_go_elsewhere_renews_the_patience_though_no_worker_saw_it_in_time(site):
    site.workers(2, *SLOW_TAKEOVER)
    instance = blocked_drain(site)
    until_resting(site, instance, takeover_time=10)
    draining_worker(site, instance).kill()
    budget = f"/apis/policy/v1/namespaces/{site.namespace}/poddisruptionbudgets/stuck"

    # This is how the API server records an eviction that a budget has allowed.
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    site.kube.patch(f"{budget}/status", {"status": {"disruptedPods": {"elsewhere": now}}})

    before = site.status(instance)["patience_ends"]
    after = until_status(
        site, instance, lambda status: status["patience_ends"] not in (None, before), "a new drain"
    )
    assert after["patience_left"] > 890


def test_patience_that_a_rest_has_spent_reaches_the_run_when_an_outage_breaks_it(site):
    site.worker()
    instance = blocked_drain(site, heartbeat_timeout=15, global_timeout=36000)
    until_resting(site, instance)
    let_heartbeats_pass(site, instance, 9)

    with site.outage("kubernetes"):
        until(lambda: (found := pending(site, instance, "drain")) and found.attempt > 1, "the rest to fail")
        spent = 900 - site.status(instance)["patience_left"]

    assert spent > 45
