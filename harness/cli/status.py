"""`rackcheck status`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harness.cli import options as o


def status(
    site: o.SiteOption,
    certificate: Annotated[
        Path | None, Option(help="Roll the signed runs into a site certificate in this new folder.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Show each rack's stage, open items and signatures, and write the site's status page."""
    from harness.cli import terminal
    from harness.report import site_page, summary
    from harness.store import files
    from harness.store.run_folder import REPORT
    from harness.workflows import certificate as certifying
    from harness.workflows import site_pages
    from harness.workflows.sites import open_site

    loaded = open_site(site)
    standing, page = site_pages.write(loaded)
    if certificate and not standing.obstacles:
        certifying.write(loaded, standing, certificate)
        files.write(certificate / REPORT, site_page.render(standing, certificate=True))
    if as_json:
        print(files.to_json(standing).decode(), end="")
    else:
        summary.show_status(terminal.console(), standing)
        print(f"Page: {page}")
        if certificate:
            print(
                "The certificate is refused."
                if standing.obstacles
                else f"Certificate, ready for rackcheck sign: {certificate}"
            )
    raise typer.Exit(standing.verdict.exit_code if certificate else 0)
