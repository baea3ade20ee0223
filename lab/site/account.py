"""The ServiceAccount that a site's workers run as, so that the real RBAC decides what they may do."""

from contextlib import ExitStack

from lab.kube import Items, Json, Kube

RBAC = "/apis/rbac.authorization.k8s.io/v1"
ACCOUNT = "lifecycle-manager"
EVERYTHING: Items = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
TOKEN_SECONDS = 30 * 24 * 3600


def create_account(kube: Kube, cleanup: ExitStack, site: str, rules: Items | None) -> str:
    """Make the account, bind it to `rules`, and return its token.

    It lives in kube-system because a test may delete the site's own namespace.
    """
    name = f"{ACCOUNT}-{site}"
    accounts = "/api/v1/namespaces/kube-system/serviceaccounts"
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}],
    }
    objects: dict[str, Json] = {
        accounts: {},
        f"{RBAC}/clusterroles": {"rules": EVERYTHING if rules is None else rules},
        f"{RBAC}/clusterrolebindings": binding,
    }
    for path, body in objects.items():
        kube.create(path, {"metadata": {"name": name}, **body})
        cleanup.callback(kube.delete, f"{path}/{name}")
    answer = kube.create(f"{accounts}/{name}/token", {"spec": {"expirationSeconds": TOKEN_SECONDS}})
    return str(answer["status"]["token"])
