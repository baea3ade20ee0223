"""Registers the search attributes by which the Temporal UI filters runs, where that is permitted."""

import asyncio
from contextlib import suppress

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import CountWorkflowExecutionsRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.model.errors import Denied
from activities.runtime.features import Feature
from activities.runtime.rpc import read_once
from worker.visibility import CannotList
from workflows.runtime.contract import SearchKey

log = structlog.get_logger()

COUNT_TIMEOUT = 3.0
ADD_TIMEOUT = 5.0
# Replicas that start together get in each other's way, so a failure counts only when it is repeated.
ADD_ATTEMPTS = 3
_SEARCHING = Feature("search-attributes", "the Temporal UI cannot filter runs by group, node, step or result")


async def can_search(client: Client) -> bool:
    """Return whether the search attributes exist, or raise `CannotList`.

    They are tested with a query, because Temporal Cloud has no operator service that could list them.
    """
    query = " AND ".join(f"{key} = 'none'" for key in SearchKey)
    request = CountWorkflowExecutionsRequest(namespace=client.namespace, query=query)
    try:
        async with asyncio.timeout(COUNT_TIMEOUT):
            await read_once(client.workflow_service.count_workflow_executions, request)
    except (RPCError, TimeoutError) as error:
        if isinstance(error, RPCError) and error.status == RPCStatusCode.INVALID_ARGUMENT:
            return False
        raise CannotList(error) from error
    return True


async def register_search_attributes(client: Client) -> bool:
    """Any failure turns the feature off for a while, because Temporal reports lasting faults as UNAVAILABLE too."""
    if not _SEARCHING.worth_trying:
        return False
    cause = ""
    for attempt in range(ADD_ATTEMPTS):
        await asyncio.sleep(attempt * 0.25)
        try:
            await _add_unless_present(client)
        except RPCError as error:
            cause = str(error)
        except TimeoutError:
            cause = "timed out"
            break
        else:
            _SEARCHING.works()
            return True
    _SEARCHING.turn_off(Denied(f"the Keyword search attributes {', '.join(SearchKey)} ({cause})"))
    return False


async def _add_unless_present(client: Client) -> None:
    with suppress(CannotList):
        if await can_search(client):
            return
    keys = {str(key): IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD for key in SearchKey}
    request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keys)
    await asyncio.wait_for(client.operator_service.add_search_attributes(request), ADD_TIMEOUT)
