"""A mark is a tag which records that we made a hook. It is on the group, because hooks take no tags.

Each hook has a tag of its own, so that two writers never overwrite each other's record.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Literal

from activities.model.values import Value

Origin = Literal["declared", "enrolled"]

_KEY = re.compile(r"lifecycle-manager/(?P<queue>[\w-]+)/(?P<origin>declared|enrolled)-[0-9a-f]{12}")


class Mark(Value):
    queue: str
    origin: Origin
    hook: str

    @property
    def key(self) -> str:
        """A tag's key is limited to 128 characters and a hook's name can have 255, so the key holds a hash."""
        digest = hashlib.sha256(self.hook.encode()).hexdigest()[:12]
        return f"lifecycle-manager/{self.queue}/{self.origin}-{digest}"


def marks_in(tags: Mapping[str, str]) -> list[Mark]:
    named = ((key, _KEY.fullmatch(key), value) for key, value in tags.items())
    read = ((key, Mark.model_validate(parts.groupdict() | {"hook": v})) for key, parts, v in named if parts)
    return [mark for key, mark in read if mark.key == key]
