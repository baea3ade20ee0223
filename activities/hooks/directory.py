"""Asks EC2 for the private DNS names by which Nodes with no providerID are matched to instances."""

import time
from collections import defaultdict
from collections.abc import Collection

from activities.aws.instances import Instance, Instances
from activities.hooks.ownership import CLUSTER_TAG
from activities.runtime.tasks import SharedReads

# A run that waits for its Node asks every second, and an instance keeps its name for life.
NAME_AGE = 300.0
# EC2 may not know an instance, or its name, in its first seconds.
NO_NAME_AGE = 3.0


class InstanceDirectory:
    """Leaves out the instances that are tagged for another cluster, since names repeat from one VPC to the next."""

    def __init__(self, instances: Instances, cluster_name: str | None) -> None:
        self._instances = instances
        self._our_tag = cluster_name and CLUSTER_TAG + cluster_name
        self._names = SharedReads(self._read_name, keep=NAME_AGE)

    async def dns_name(self, instance_id: str, since: float | None = None) -> str:
        """Return the instance's name, or nothing if it has none. `since` asks for a reading that is no older."""
        age = NAME_AGE if self._names.last(instance_id) else NO_NAME_AGE
        return await self._names.since(instance_id, since or time.time() - age)

    async def named(self, dns_names: Collection[str]) -> dict[str, list[str]]:
        """Map each of the names to the instances that have it now."""
        named = defaultdict(list)
        for instance_id, instance in (await self._instances.with_dns_names(dns_names)).items():
            if name := self._name_of(instance):
                named[name].append(instance_id)
        return named

    async def _read_name(self, instance_id: str) -> str:
        instance = await self._instances.describe(instance_id)
        return self._name_of(instance) if instance else ""

    def _name_of(self, instance: Instance) -> str:
        clusters = [key for key in instance.tags if key.startswith(CLUSTER_TAG)]
        is_foreign = self._our_tag and clusters and self._our_tag not in clusters
        return "" if is_foreign or instance.state == "terminated" else instance.dns_name
