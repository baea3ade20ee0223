"""Workflow tests: the real workflows on a real Temporal server, with stub activities and no cluster or AWS."""

import pytest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter

from activities.model.values import Value
from lab.servers import Servers
from lab.waiting import until
from tests.workflows.world import World
from worker.search import can_search, register_search_attributes


class TemporalOnly(Servers):
    def _start(self):
        self._prepare_temporal()
        self.temporal_server.launch()
        self.temporal_server.finish()

    def env(self, access_key="lab"):
        return {"TEMPORAL_ADDRESS": self.temporal_address}


@pytest.fixture(scope="session")
def temporal_servers(running_labs):
    """The process's lab if one is already up, and otherwise only a Temporal server."""
    if running_labs:
        yield running_labs[0]
    else:
        with TemporalOnly() as servers:
            yield servers


@pytest.fixture(scope="session")
def stub_client(temporal_servers):
    Value.build_all()
    plain = temporal_servers.temporal_server.client("stubs")
    client = Client(plain.service_client, namespace="stubs", data_converter=pydantic_data_converter)
    temporal_servers.loop.run(register_search_attributes(client))
    until(lambda: temporal_servers.loop.run(can_search(client)), "the search attributes")
    return client


@pytest.fixture
def world(temporal_servers, stub_client):
    with World(temporal_servers, stub_client) as world:
        yield world
