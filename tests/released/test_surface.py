"""Whatever was written against a release keeps working. See docs/developing.md."""

import json
from pathlib import Path

import pytest

from tests.released.surface import facts, resolve

ROOT = Path(__file__).parents[2]
RELEASED = json.loads(Path(__file__).with_name("version-1.json").read_text())


def exists(module, name):
    try:
        resolve(module, name)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_released_module_class_function_and_method_can_be_imported():
    places = [(module, name) for module, names in RELEASED["python"].items() for name in ["__name__", *names]]

    assert [place for place in places if not exists(*place)] == []


@pytest.mark.parametrize("kind", sorted(RELEASED.keys() - {"python"}))
def test_nothing_that_was_released_is_missing(kind):
    assert set(RELEASED[kind]) - facts(ROOT, RELEASED["python"])[kind] == set()
