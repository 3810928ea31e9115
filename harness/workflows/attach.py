"""Keeps an outside report with a run."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from harness.model.attachment import Attachment
from harness.model.errors import InputError
from harness.report import page
from harness.store import attachments, files
from harness.store.run_folder import REPORT, RunFolder


def attach(path: Path, source: Path, about: str) -> Attachment:
    """Nothing is judged again, so it needs no plugin and changes no verdict."""
    folder, about = RunFolder.open(path), " ".join(about.split())
    if not about or not about.isprintable():
        raise InputError("--about: say in plain text what the file is")
    if source.is_dir():
        raise InputError(f"{source}: it is a folder; pack it with tar, and attach that")
    if not source.is_file() or not os.access(source, os.R_OK):
        raise InputError(f"{source}: no such file, or it cannot be read")
    if not source.stat().st_size:
        raise InputError(f"{source}: it is empty")
    instead = f"copy it with rackcheck score {path} --out NEW, attach the file to NEW, and sign that"
    # Before the lock, since a signed run may be read-only, and under it, since it may have been signed meanwhile.
    folder.refuse_if_sealed(instead)
    with folder.locked():
        folder.refuse_if_sealed(instead)
        # A run that was killed has no results. It lists its attachments when it is resumed or scored.
        results = folder.results() if (path / "results.json").exists() else None
        attachment = attachments.add(path, source, about, datetime.now(UTC).replace(microsecond=0))
        if results:
            results = replace(results, attachments=attachments.listed(path))
            folder.write_results(results)
            files.write(path / REPORT, page.render(results, files.runbooks()))
    return attachment
