"""Makes a Temporal call that fails at once in an outage, where the SDK would retry it for 10 s."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio.service import RPCError, RPCStatusCode

Request = TypeVar("Request")
Reply = TypeVar("Reply")


async def read_once(method: Callable[[Request], Awaitable[Reply]], request: Request) -> Reply:
    """A healthy server retires each connection after 5 minutes. A call that is cancelled by that is made again."""
    try:
        return await method(request)
    except RPCError as error:
        if error.status != RPCStatusCode.CANCELLED:
            raise
    return await method(request)
