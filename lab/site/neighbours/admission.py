"""Registers a webhook or a policy with the API server, for one site's requests only.

The API server learns of either a moment after it is created. So each also denies a probe, which is the dry run of a
ConfigMap with a name of its own, and the lab waits until that is denied.
"""

import base64
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lab.kube import Json, Kube, KubeError
from lab.kubelets import GROUP_LABEL
from lab.waiting import until

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
PROBE_PATH = "/probe"
PROBE_RULE = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}


@dataclass(frozen=True)
class Scope:
    """The requests that are sent for admission: those of `users` about the site's own objects."""

    resource: str
    operations: Sequence[str]
    users: Sequence[str]  # Each is a regular expression for a whole user name.
    namespace: str
    groups: Sequence[str]  # Each is a regular expression for the whole name of an Auto Scaling group.

    def rule(self) -> Json:
        anywhere = {"apiGroups": ["*"], "apiVersions": ["*"]}
        return {**anywhere, "resources": [self.resource], "operations": list(self.operations)}

    def condition(self) -> str:
        """Return the scope as a CEL expression."""
        if self.resource.partition("/")[0] == "nodes":
            labels = "oldObject.metadata.labels"
            is_labelled = f"oldObject != null && has({labels}) && '{GROUP_LABEL}' in {labels}"
            is_ours = f"{is_labelled} && {labels}['{GROUP_LABEL}'].matches({_any_of(self.groups)})"
        else:
            is_ours = f"has(request.namespace) && request.namespace == '{self.namespace}'"
        return f"request.userInfo.username.matches({_any_of(self.users)}) && {is_ours}"


@contextmanager
def registered_webhook(
    kube: Kube, scope: Scope, name: str, url: str, certificate: bytes, fail_open: bool, timeout: int
) -> Iterator[None]:
    """The webhook is a mutating one, because those can also deny, and its behaviour may change."""
    probe = _probe_name()

    def entry(its_name: str, path: str, rule: Json, condition: str, is_open: bool) -> Json:
        return {
            "name": its_name,
            "clientConfig": {"url": url + path, "caBundle": base64.b64encode(certificate).decode()},
            "rules": [rule],
            "matchConditions": [{"name": "scope", "expression": condition}],
            "failurePolicy": "Ignore" if is_open else "Fail",
            "timeoutSeconds": timeout,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        }

    webhooks = [
        entry(name, "/", scope.rule(), scope.condition(), fail_open),
        entry(f"probe.{name}", PROBE_PATH, PROBE_RULE, _is_probe(probe), True),
    ]
    with _in_force(kube, probe, probe, {"mutatingwebhookconfigurations": {"webhooks": webhooks}}):
        yield


@contextmanager
def registered_policy(kube: Kube, scope: Scope, allow: str, message: str, reason: str) -> Iterator[str]:
    """Yield the name of a ValidatingAdmissionPolicy that denies unless the CEL expression `allow` holds."""
    probe = _probe_name()
    name, is_probe = f"guard-{probe}", _is_probe(probe)
    policy = {
        "matchConstraints": {"resourceRules": [scope.rule(), PROBE_RULE]},
        "matchConditions": [{"name": "scope", "expression": f"({is_probe}) || ({scope.condition()})"}],
        "validations": [{"expression": f"!({is_probe}) && ({allow})", "message": message, "reason": reason}],
    }
    objects: dict[str, Json] = {
        "validatingadmissionpolicies": {"spec": policy},
        "validatingadmissionpolicybindings": {"spec": {"policyName": name, "validationActions": ["Deny"]}},
    }
    with _in_force(kube, name, probe, objects):
        yield name


@contextmanager
def _in_force(kube: Kube, name: str, probe: str, objects: dict[str, Json]) -> Iterator[None]:
    def is_denied() -> bool:
        try:
            kube.create("/api/v1/namespaces/default/configmaps?dryRun=All", {"metadata": {"name": probe}})
        except KubeError as error:
            if "denied" not in str(error):
                raise
            return True
        return False

    with ExitStack() as cleanup:
        cleanup.callback(until, lambda: not is_denied(), f"the API server to forget {name}")
        for kind, body in objects.items():
            kube.create(f"{ADMISSION}/{kind}", {"metadata": {"name": name}, **body})
            cleanup.callback(kube.delete, f"{ADMISSION}/{kind}/{name}")
        until(is_denied, f"the API server to apply {name}")
        yield


def _probe_name() -> str:
    return f"lab-{secrets.token_hex(4)}"


def _is_probe(probe: str) -> str:
    return f"has(request.name) && request.name == '{probe}'"


def _any_of(patterns: Sequence[str]) -> str:
    return f"r'^({'|'.join(patterns)})$'"
