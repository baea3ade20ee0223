"""Reads the permissions in `deploy/`, which limit the lab's workers as they limit real ones."""

import json
from pathlib import Path

import yaml

from lab.kube import Items, Json

DEPLOY = Path(__file__).parents[1] / "deploy"
CHART = DEPLOY / "chart"


def iam_policy() -> Json:
    policy: Json = json.loads((DEPLOY / "iam-policy.json").read_text())
    return policy


def rbac_rules() -> dict[str, Items]:
    """Return the chart's RBAC rules, under the keys `cluster`, `surge` and `defaultNamespace`."""
    rules: dict[str, Items] = yaml.safe_load((CHART / "rules.yaml").read_text())
    return rules
