"""The real API server applies the lab's webhooks and policies, to the product's requests about one site."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.errors import LabError
from lab.kube import STRATEGIC_PATCH, KubeError
from lab.waiting import until
from tests.lab.pod_requests import cordon, evict, pod_path


@pytest.fixture
def instance(site):
    [instance] = site.group().instances
    site.pod("app", on=instance)
    return instance


def is_leaving(site):
    pod = site.kube.get(pod_path(site, "app"))
    return pod is None or "deletionTimestamp" in pod["metadata"]


def test_one_webhook_denies_fails_and_rewrites_evictions_as_its_behaviour_changes(site, product, instance):
    with site.webhook("deny", message="not now", timeout=1) as hook:
        for hook.code in (404, 409, 429, 500):
            with pytest.raises(KubeError, match=rf"^{hook.code}: .*guard.example.com.* denied .*not now"):
                evict(site, "app", product)
        for hook.behaviour in ("fail", "unreachable", "hang"):
            with pytest.raises(KubeError, match=r"^500: .*failed calling webhook"):
                evict(site, "app", product)
        hook.behaviour = "dry-run"
        evict(site, "app", product)
        assert not is_leaving(site)

        hook.behaviour = lambda review: None
        evict(site, "app", product)

    assert is_leaving(site)
    assert {review.name for review in hook.requests} == {"app"}
    assert [review.answer for review in hook.requests[-3:]] == ["hang", "dry-run", "allow"]


def test_a_webhook_that_fails_open_only_delays(site, product, instance):
    with site.webhook("hang", fail_open=True, timeout=1):
        evict(site, "app", product)

    assert is_leaving(site)


def test_a_request_that_hangs_goes_on_when_the_behaviour_changes(site, product, instance):
    with site.webhook("hang", timeout=30) as hook, ThreadPoolExecutor(1) as background:
        eviction = background.submit(evict, site, "app", product)
        until(lambda: hook.requests and hook.requests[0].answer, "the eviction to hang")
        hook.behaviour = "allow"
        eviction.result()


def test_a_webhook_can_guard_each_write_of_the_product(site, product, instance):
    site.deployment("web", 0, site.cloud.group(instance.group))
    node, pod = f"/api/v1/nodes/{site.node_name(instance)}", pod_path(site, "app")
    web, note = f"/apis/apps/v1/namespaces/{site.namespace}/deployments/web", {"annotations": {"a": "b"}}
    status = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}
    writes = {
        ("pods", "DELETE"): lambda: product.delete(pod),
        ("pods/status", "UPDATE"): lambda: product.patch(f"{pod}/status", status, STRATEGIC_PATCH),
        ("nodes", "UPDATE"): lambda: cordon(site, instance, product),
        ("nodes", "DELETE"): lambda: product.delete(node),
        ("deployments", "UPDATE"): lambda: product.patch(web, {"metadata": note}),
    }

    for (resource, operation), write in writes.items():
        with (
            site.webhook("deny", resource, [operation]),
            pytest.raises(KubeError, match="denied the request"),
        ):
            write()


def test_a_webhook_can_take_the_cordon_and_new_taints_out_of_a_patch(site, product, instance):
    old, new = ({"key": key, "effect": "NoSchedule"} for key in ("old", "new"))
    cordon(site, instance, unschedulable=False, taints=[old])

    with site.webhook("uncordon", "nodes", ["UPDATE"]):
        node = cordon(site, instance, product, taints=[old, new])

    assert node["spec"] == {"providerID": instance.provider_id, "taints": [old]}


def test_other_users_other_tenants_and_requests_that_are_not_chosen_pass(site, product, instance):
    site.pod("spared", on=instance)
    with site.tenant(f"{site.name}-other") as tenant:
        [theirs] = tenant.group().instances
        tenant.pod("app", on=theirs)
        with (
            site.webhook("deny", when=lambda review: review.name == "app"),
            site.webhook("deny", "nodes", ["UPDATE"]),
        ):
            evict(tenant, "app", product)
            cordon(tenant, theirs, product)
            evict(site, "spared", product)
            evict(site, "app")
            cordon(site, instance)


def test_a_policy_denies_what_its_expression_does_not_allow(site, product, instance):
    with site.admission_policy() as name, pytest.raises(KubeError, match=rf"^403: .*{name}.* denied request"):
        evict(site, "app", product)
    with site.admission_policy("nodes", ["UPDATE"], allow="!has(object.spec.unschedulable)"):
        product.patch(f"/api/v1/nodes/{site.node_name(instance)}", {"metadata": {"labels": {"a": "b"}}})
        with pytest.raises(KubeError, match="denied request"):
            cordon(site, instance, product)

    evict(site, "app", product)


def test_an_unknown_behaviour_is_refused(site):
    with pytest.raises(LabError, match="Its behaviours are"), site.webhook("refuse"):
        pass
