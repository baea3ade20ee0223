"""An Auto Scaling group's capacity, and asking it to replace an instance."""

import time

from activities.aws.clients import Aws, AwsError
from activities.model.errors import Denied
from activities.model.values import Value
from activities.runtime.features import Feature
from activities.runtime.tasks import SharedReads

# Waiting runs share one reading of their group in this many seconds.
READING_AGE = 3.0


class GroupSize(Value):
    desired: int
    members: dict[str, int]  # The weight of each instance that is not leaving.


class Groups:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._sizes = SharedReads(self._describe, keep=600)
        self._reading = Feature("read-groups")
        self._replacing = Feature("replace-instances")

    async def size(self, group: str, since: float) -> GroupSize | None:
        """None if there is no such group, or we may not read it."""
        try:
            size = await self._sizes.since(group, max(since, time.time() - READING_AGE))
        except Denied as denied:
            self._reading.turn_off(denied)
            return None
        self._reading.works()
        return size

    async def replace(self, instance_id: str) -> str | None:
        """Have the group terminate it and launch another. Returns why not, if it cannot be done."""
        try:
            members = await self._aws.call(
                "autoscaling", "describe_auto_scaling_instances", InstanceIds=[instance_id]
            )
            if not members["AutoScalingInstances"]:
                return "it is in no Auto Scaling group"
            if "Terminat" not in members["AutoScalingInstances"][0]["LifecycleState"]:  # Or this is a retry.
                await self._aws.call(
                    "autoscaling",
                    "terminate_instance_in_auto_scaling_group",
                    InstanceId=instance_id,
                    ShouldDecrementDesiredCapacity=False,
                )
        except Denied as denied:
            self._replacing.turn_off(denied)
            return str(denied)
        except AwsError as error:
            if error.code != "ValidationError":
                raise
            return str(error)
        self._replacing.works()
        return None

    async def _describe(self, group: str) -> GroupSize | None:
        reply = await self._aws.call(
            "autoscaling", "describe_auto_scaling_groups", AutoScalingGroupNames=[group]
        )
        for found in reply["AutoScalingGroups"]:
            members = {
                member["InstanceId"]: int(member.get("WeightedCapacity", 1))
                for member in found["Instances"]
                if member["LifecycleState"].startswith(("Pending", "InService"))
            }
            return GroupSize(desired=found["DesiredCapacity"], members=members)
        return None
