"""Loads botocore's API models without the parts that we never use, which would be a sixth of a worker's memory."""

import gzip
import json
from pathlib import Path
from typing import Any

from botocore.loaders import JSONFileLoader, Loader

Model = dict[str, Any]
EC2_OPERATIONS = ("DescribeInstances", "DescribeLaunchTemplateVersions")


class _FileLoader(JSONFileLoader):
    def load_file(self, file_path: str) -> Any:
        packed = Path(f"{file_path}.json.gz")
        if packed.name != "service-2.json.gz" or not packed.is_file():
            return super().load_file(file_path)
        with gzip.open(packed, "rt", encoding="utf-8") as file:
            model = json.load(file, object_hook=_without_documentation)
        # Nothing of ours changes anything through EC2, whose model is by far the largest.
        return _only_reading(model) if model["metadata"]["endpointPrefix"] == "ec2" else model


def small_loader() -> Loader:
    return Loader(file_loader=_FileLoader())


def _without_documentation(part: Model) -> Model:
    if isinstance(part.get("documentation"), str):
        del part["documentation"]
    return part


def _only_reading(model: Model) -> Model:
    operations = {name: each for name, each in model["operations"].items() if name in EC2_OPERATIONS}
    shapes: Model = {}
    unread: list[Any] = [operations]
    while unread:
        part = unread.pop()
        unread += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        if isinstance(part, dict) and isinstance(name := part.get("shape"), str) and name not in shapes:
            unread.append(shapes.setdefault(name, model["shapes"][name]))
    return model | {"operations": operations, "shapes": shapes}
