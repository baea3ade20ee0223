"""Registers the search attributes by which the Temporal UI filters runs, where that is permitted."""

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.model.errors import Denied
from activities.runtime.features import Feature
from workflows.runtime.contract import SearchKey

log = structlog.get_logger()

_TRANSIENT = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)
_SEARCHING = Feature("search-attributes", "the Temporal UI cannot filter runs by group, node, step or result")


async def can_search(client: Client) -> bool:
    """Return whether the search attributes exist.

    They are tested with a query, because Temporal Cloud has no operator service that could list them.
    """
    try:
        await client.count_workflows(" AND ".join(f"{key} = 'none'" for key in SearchKey))
    except RPCError as error:
        if error.status in _TRANSIENT:
            raise
        return False
    return True


async def register_search_attributes(client: Client) -> bool:
    if not _SEARCHING.worth_trying:
        return False
    if not await can_search(client):
        keys = {str(key): IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD for key in SearchKey}
        try:
            request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keys)
            await client.operator_service.add_search_attributes(request)
        except RPCError as error:
            if error.status in _TRANSIENT:
                raise
            # The request also fails if another replica has just added the attributes, so check again.
            if not await can_search(client):
                _SEARCHING.turn_off(Denied(f"the Keyword search attributes {', '.join(SearchKey)} ({error})"))
                return False
    _SEARCHING.works()
    return True
