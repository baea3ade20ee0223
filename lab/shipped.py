"""The files of `deploy/` that bind the lab's workers as they bind real ones. A wheel carries them too."""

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
    """The chart's rules, under `cluster`, `surge` and `defaultNamespace`."""
    rules: dict[str, Items] = yaml.safe_load((CHART / "rules.yaml").read_text())
    return rules
