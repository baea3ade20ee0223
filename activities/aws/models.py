"""Loads botocore's API models without the parts that we never use, which would be a fifth of a worker's memory."""

import gzip
import json
import marshal
from pathlib import Path
from typing import Any

from botocore.loaders import JSONFileLoader, Loader

Model = dict[str, Any]
EC2_OPERATIONS = ("DescribeInstances", "DescribeLaunchTemplateVersions")
# These are the endpoint prefixes of the services that we call, and of those that botocore calls for credentials.
SERVICES = {"autoscaling", "ec2", "elasticloadbalancing", "events", "iam", "lambda", "sns", "sqs"}
SERVICES |= {"oidc", "portal.sso", "signin", "sts"}


class _FileLoader(JSONFileLoader):
    def load_file(self, file_path: str) -> Any:
        path = Path(file_path)
        if path.name == "endpoints" and (plain := path.with_suffix(".json")).is_file():
            return json.loads(plain.read_bytes(), object_hook=_without_other_services)
        if path.name != "service-2" or not (packed := path.with_suffix(".json.gz")).is_file():
            return super().load_file(file_path)
        with gzip.open(packed, "rt", encoding="utf-8") as file:
            if path.parent.parent.name == "ec2":  # Its model is by far the largest.
                return _only_our_operations(json.load(file, object_hook=_packed))
            return json.load(file, object_hook=_without_documentation)


def small_loader() -> Loader:
    return Loader(file_loader=_FileLoader())


def _without_other_services(part: Model) -> Model:
    if "partition" in part:
        part["services"] = {name: each for name, each in part["services"].items() if name in SERVICES}
    return part


def _without_documentation(part: Model) -> Model:
    if isinstance(part.get("documentation"), str):
        del part["documentation"]
    return part


def _packed(part: Model) -> Model | bytes:
    """Python keeps much of the memory of its peak, so each shape and operation is packed as soon as it is parsed."""
    part = _without_documentation(part)
    return marshal.dumps(part) if isinstance(part.get("type", part.get("name")), str) else part


def _only_our_operations(model: Model) -> Model:
    operations = {name: marshal.loads(model["operations"][name]) for name in EC2_OPERATIONS}
    shapes: Model = {}
    unread: list[Any] = [operations]
    while unread:
        part = unread.pop()
        unread += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        if isinstance(part, dict) and isinstance(name := part.get("shape"), str) and name not in shapes:
            unread.append(shapes.setdefault(name, marshal.loads(model["shapes"][name])))
    return model | {"operations": operations, "shapes": shapes}
