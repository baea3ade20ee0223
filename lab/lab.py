"""The lab as its users see it: the servers, and a way to make sites on them."""

from lab.kube import Items, Json
from lab.servers import Servers
from lab.site import Site


class Lab(Servers):
    def site(
        self,
        name: str | None = None,
        *,
        intercept: bool = False,
        direct: bool = False,
        rules: Items | None = None,
        policy: Json | None = None,
        temporal_namespace: str | None = None,
    ) -> Site:
        """A slice of this lab. `Site` describes the options."""
        return Site(self, name, intercept, direct, rules, policy, temporal_namespace)
