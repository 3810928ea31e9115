"""The manual agrees with the program."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main
from pydantic import BaseModel

from rackcheck.cli import app
from rackcheck.engine.catalogue import BUILT_IN
from rackcheck.model import site
from rackcheck.sdk.check import OPTICS
from rackcheck.sim.faults import KINDS
from rackcheck.store import files
from tests.support.cli import rackcheck

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("runbooks/*/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere_and_commands_have_their_options(path):
    text, commands = path.read_text(), typer.main.get_command(app).commands
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = path.parent / (target or path.name)
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)$", linked.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
    for line in re.findall(r"(?:`|^ *)rackcheck ([a-z]+ (?:--|[A-Z]{3}|runs/)[^`\n]*)", text, re.M):
        name, *words = shlex.split(line, comments=True)
        options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, line


def test_the_list_of_checks_is_current():
    assert page("checks.md").endswith(rackcheck("criteria", "--checks").stdout)


def test_every_site_key_and_fault_is_described():
    tables = {name: type_ for name, type_ in vars(site).items() if isinstance(type_, type) and type_ is not site.Nic}
    prefixes = {"Site": "", "Rack": "racks.", "SiteCheck": "checks."}
    keys = [
        prefixes.get(name, f"{name.lower()}.") + key
        for name, table in tables.items()
        if issubclass(table, BaseModel)
        for key in table.model_fields
        if (table, key) != (site.Tools, "others")
    ]
    text = page("site-file.md") + page("simulator.md") + page("kubernetes.md")
    assert [key for key in (*keys, *KINDS) if not re.search(rf"`{key}[`.]", text)] == []


def test_every_cause_has_a_runbook_and_every_runbook_a_cause():
    named = {cause.runbook or name for name, cause in BUILT_IN.causes.items() if cause.action != OPTICS}
    assert (named - {OPTICS}) | {"optics-pluggable", "optics-co-packaged", "site-check"} == set(files.runbooks())
