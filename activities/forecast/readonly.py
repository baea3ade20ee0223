"""Clients that cannot change anything, whatever their credentials allow and whatever code is given them."""

from activities.aws.clients import Aws, Reply
from activities.aws.patient import PatientAws
from activities.kube.api import Json, KubeApi


class WouldChange(RuntimeError):
    """A bug. It is no kind of Unavailable, so that nothing retries or excuses it."""


class ReadOnlyAws(Aws):
    async def call(self, service: str, method: str, **params: object) -> Reply:
        if not method.startswith(("describe_", "list_", "get_")):
            raise WouldChange(f"{service} {method} is not a read")
        return await super().call(service, method, **params)


class PatientReadOnlyAws(ReadOnlyAws, PatientAws):
    pass


class ReadOnlyKubeApi(KubeApi):
    async def call(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        if method != "GET":
            raise WouldChange(f"{method} {path} is not a read")
        return await super().call(method, path, body, **query)


class SimulatingKubeApi(ReadOnlyKubeApi):
    """Also sends evictions, as server-side dry runs."""

    async def call(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        if method == "POST" and path.endswith("/eviction"):
            # In the query, because admission webhooks are not told of a dryRun in the body's deleteOptions.
            return await KubeApi.call(self, method, path, body, dryRun="All")
        return await super().call(method, path, body, **query)
