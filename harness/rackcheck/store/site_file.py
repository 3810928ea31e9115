"""Reads a site file's text, and makes the copy of it that runs and certificates keep."""

from pathlib import Path

import tomlkit

from rackcheck.model.site import Site
from rackcheck.store import files
from rackcheck.store.migrations import settings as migrations
from rackcheck.store.toml_tables import read_tables, validate

NAME = "site.toml"


def parse_site(text: str, path: Path) -> Site:
    return validate(Site, migrations.own_tables(read_tables(text, path)), path)


def write_copy(folder: Path, text: str, source: Path | None) -> None:
    """Keeps a site file in a folder. Of the variables under [env] that may be secrets, the copy has only the names."""
    site = parse_site(text, folder / NAME)
    if site.private_env:
        tables = {key.lower(): value for key, value in read_tables(text, folder / NAME).items()}
        text = tomlkit.dumps(tables | {"env": site.tuning, "pass_env": [*site.pass_env, *site.private_env]})
    files.write(folder / NAME, text, source=source)
