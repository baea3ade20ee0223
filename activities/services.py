"""The clients and shared views of one worker, which all of its activities use."""

from dataclasses import dataclass
from typing import Protocol

from activities.aws.balancers import Balancers
from activities.aws.clients import Aws
from activities.aws.groups import Groups
from activities.aws.hooks import Hooks
from activities.aws.instances import Instances
from activities.aws.queue import Queue
from activities.aws.routes import Routes
from activities.gatekeeper import Gatekeeper
from activities.kube.cluster import Cluster
from activities.kube.cordon import NodeEditor
from activities.kube.events import Events
from activities.notices import Notice
from activities.ownership import Identifier
from activities.uptime import Uptime
from activities.webhook import Webhook


class Runs(Protocol):
    """The workflows of this deployment, for the activities that start one."""

    def run_id(self, notice: Notice) -> str: ...
    async def open_run_ids(self) -> set[str]: ...
    async def has_heard(self, notice: Notice) -> bool: ...
    async def hand_over(self, notice: Notice) -> None: ...


@dataclass(frozen=True)
class Services:
    aws: Aws
    queue: Queue
    cluster: Cluster
    editor: NodeEditor
    events: Events
    hooks: Hooks
    routes: Routes
    instances: Instances
    groups: Groups
    balancers: Balancers
    identifier: Identifier
    gatekeeper: Gatekeeper
    webhook: Webhook
    uptime: Uptime
    runs: Runs
