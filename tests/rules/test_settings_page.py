"""Keeps the tables of docs/settings.md in step with the code. Run as a module, it rewrites them."""

import re
from pathlib import Path

from pydantic import BeforeValidator

from activities.model.policy import Policy
from activities.model.values import parse_duration, spell_duration
from worker.config import flag_of, key_of
from worker.options import FLAG_FIELDS, spell_default
from worker.settings import GroupSettings, Settings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
TABLES = re.compile(
    r"(?<=<!-- Generated: python -m tests.rules.test_settings_page -->\n).*(?=<!-- End -->)", re.S
)


def row(name):
    field = Settings.model_fields[name]
    default = spell_default(name)
    if BeforeValidator(parse_duration) in field.metadata and field.default:
        default = spell_duration(field.default)
    default = "required" if field.is_required() else default and f"`{default}`"
    meaning = re.sub(r"--[a-z-]+", r"`\g<0>`", field.description).replace("|", r"\|")
    return f"| `{flag_of(name)}` | `{key_of(name)}` | {default} | {meaning} |\n"


def tables():
    head = "| Flag | Key | Default | Meaning |\n|---|---|---|---|\n"
    sections = {
        "For the whole deployment": [name for name in FLAG_FIELDS if name not in Policy.model_fields],
        "Those that a group can override": [name for name in FLAG_FIELDS if name in Policy.model_fields],
    }
    return (
        "".join(f"\n## {title}\n\n{head}{''.join(map(row, names))}" for title, names in sections.items())
        + "\n"
    )


def test_the_page_lists_every_flag_as_the_code_has_it():
    [written] = TABLES.findall(PAGE.read_text())

    assert written == tables(), "run: python -m tests.rules.test_settings_page"


def test_the_page_describes_every_key_that_has_no_flag():
    file_only = (Settings.model_fields.keys() | GroupSettings.model_fields.keys()) - set(FLAG_FIELDS)

    assert [name for name in sorted(file_only) if f"| `{key_of(name)}` |" not in PAGE.read_text()] == []


if __name__ == "__main__":
    PAGE.write_text(TABLES.sub(lambda _: tables(), PAGE.read_text()))
