"""Pages of a listing. A token names a place in the order, so changes between pages skip nothing."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from lab.aws.errors import AwsError, invalid

T = TypeVar("T")

PREFIX = "after:"


def page(
    items: Iterable[T], key: Callable[[T], str], token: str | None, size: int, limit: int
) -> tuple[list[T], str | None]:
    if not 1 <= size <= limit:
        raise invalid(f"The page size must be between 1 and {limit}, not {size}.")
    if token and not token.startswith(PREFIX):
        raise AwsError("InvalidNextToken", f"The token '{token}' is invalid.")
    last = (token or "").removeprefix(PREFIX)
    rest = sorted((item for item in items if key(item) > last), key=key)
    return rest[:size], PREFIX + key(rest[size - 1]) if len(rest) > size else None
