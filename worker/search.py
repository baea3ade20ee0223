"""Search attributes, which let the Temporal UI filter runs. They are registered where we may do so."""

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
    """Asked by using them, because Temporal Cloud has no operator service even where someone has added them."""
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
            if not await can_search(client):  # Or another replica has just added them.
                _SEARCHING.turn_off(Denied(f"the Keyword search attributes {', '.join(SearchKey)} ({error})"))
                return False
    _SEARCHING.works()
    return True
