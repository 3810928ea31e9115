"""Writes a run's report, and the files of its racks."""

from collections.abc import Sequence
from pathlib import Path

from rackcheck.model.results import Results, Signer
from rackcheck.report.html import page
from rackcheck.store import files
from rackcheck.store.run_folder import REPORT


def write_pages(folder: Path, results: Results, signed_copy: str = "") -> None:
    """`signed_copy` is the first signer's page, if these pages are about to be sealed."""
    for path, html in page.rack_files(results):
        files.write(folder / path, html, durable=False)
    files.write(folder / REPORT, page.render(results, files.runbooks(), signed_copy=signed_copy))


def copy_of_report(
    folder: Path, results: Results, signers: Sequence[Signer], rack: str | None = None, base: str | None = None
) -> str:
    """The report for a signer, or for another folder. It links to the racks' files only if the run has them."""
    has_files = (folder / page.RACK_FILES).is_dir()
    return page.render(results, files.runbooks(), signers, rack, base, has_rack_files=has_files)
