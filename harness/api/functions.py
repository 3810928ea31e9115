"""The API's functions. None prints, exits or installs a signal handler, and bad input raises `InputError`."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from harness.api.progress import Listener, Progress
from harness.api.stored_run import Run
from harness.model.attachment import Attachment
from harness.model.site_status import SiteStatus
from harness.store.run_folder import RunFolder
from harness.store.settings import SiteFile
from harness.workflows import attach as attaching
from harness.workflows import retest as retesting
from harness.workflows import run as running
from harness.workflows.launchers import Access
from harness.workflows.plan import options
from harness.workflows.site_ledger import open_history
from harness.workflows.sites import load_plugins, open_site
from harness.workflows.status import status_of
from harness.workflows.todays_results import results_today
from harness.workflows.trends import history_of
from harness.workflows.visit import Concluded, Controls

if TYPE_CHECKING:
    import pandas as pd

AnyPath = str | PathLike[str]
Names = str | Iterable[str] | None
"""One name or several. A name of racks may be a range."""
OnProgress = Callable[[Progress], object] | None


def _path(path: AnyPath) -> Path:
    """Absolute, so that what is returned outlives a change of the working directory."""
    return Path(path).expanduser().absolute()


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _site(site: SiteFile | AnyPath) -> SiteFile:
    return site if isinstance(site, SiteFile) else load_site(site)


def _folder(run: Run | AnyPath) -> Path:
    return run.path if isinstance(run, Run) else _path(run)


def _visit(
    workflow: Callable[[Controls], Concluded], access: Access | None, progress: OnProgress, stop: Event | None
) -> Run:
    listener = Listener(progress)
    done = workflow(Controls(access or Access(), listener, stop or Event()))
    return Run(done.folder.path, done.results, tuple(listener.messages))


def load_site(path: AnyPath) -> SiteFile:
    """Reads a site file with its criteria, and loads the plugins that it names."""
    return open_site(_path(path))


def open_run(path: AnyPath) -> Run:
    """Opens a run folder. One of another release is judged again.

    It loads no plugin, writes nothing and checks no signature.
    """
    folder = RunFolder.open(_path(path))
    return Run(folder.path, results_today(folder))


def run(
    site: SiteFile | AnyPath,
    profile: str = "acceptance",
    *,
    racks: Names = None,
    phases: Names = None,
    partners: Names = None,
    keep_going: bool = False,
    out: AnyPath | None = None,
    access: Access | None = None,
    progress: OnProgress = None,
    stop: Event | None = None,
) -> Run:
    """Tests racks, as `rackcheck run` does. Setting `stop` ends it early, with results that `resume` can complete."""
    loaded, chosen = _site(site), options(profile, _names(phases), _names(racks), _names(partners), keep_going)
    folder = None if out is None else _path(out)
    return _visit(lambda controls: running.run(loaded, chosen, folder, controls), access, progress, stop)


def resume(
    run: Run | AnyPath,
    *,
    plugins: Names = None,
    access: Access | None = None,
    progress: OnProgress = None,
    stop: Event | None = None,
) -> Run:
    """Goes on with a run that was cut short. Name the `plugins` that it uses, unless `load_site` has loaded them."""
    load_plugins(_names(plugins))
    return _visit(lambda controls: running.resume(_folder(run), controls), access, progress, stop)


def retest(
    run: Run | AnyPath,
    site: SiteFile | AnyPath,
    *,
    repairs: Mapping[str, str] | None = None,
    racks: Names = None,
    partners: Names = None,
    out: AnyPath | None = None,
    access: Access | None = None,
    progress: OnProgress = None,
    stop: Event | None = None,
    return_drained: bool = False,
) -> Run:
    """After a repair, measures what failed or could have been disturbed. `repairs` gives a part's kind of repair."""
    loaded, stated = _site(site), [f"{part}={kind}" for part, kind in (repairs or {}).items()]
    folder = None if out is None else _path(out)

    def workflow(controls: Controls) -> Concluded:
        chosen = _names(racks), _names(partners)
        return retesting.retest(_folder(run), loaded, stated, *chosen, folder, controls, return_drained)

    return _visit(workflow, access, progress, stop)


def attach(run: Run | AnyPath, file: AnyPath, *, about: str) -> Attachment:
    """Keeps an outside report with a run that is not yet signed."""
    return attaching.attach(_folder(run), _path(file), about)


def compare(first: Run | AnyPath, second: Run | AnyPath) -> "pd.DataFrame":
    """One row a figure of a domain or a group, with its mean in each run and the change."""
    from harness.workflows.compare import figures

    a, b = (each if isinstance(each, Run) else open_run(each) for each in (first, second))
    return figures(a.results, b.results)


def history(site: SiteFile | AnyPath, *, racks: Names = None) -> "pd.DataFrame":
    """One row for each bandwidth of each domain in each of the site's runs."""
    return history_of(_site(site), _names(racks)).trends


def runs(site: SiteFile | AnyPath) -> "pd.DataFrame":
    """One row for each rack of each of the site's runs, oldest first. `folder` is what `open_run` takes."""
    from harness.workflows import frames

    loaded = _site(site)
    return frames.runs(open_history(loaded), loaded.site.simulator is not None)


def status(site: SiteFile | AnyPath) -> "pd.DataFrame":
    """One row a rack or a fabric, with its stage."""
    from harness.workflows import frames

    return frames.status(site_status(site))


def site_status(site: SiteFile | AnyPath) -> SiteStatus:
    """All that `rackcheck status --json` prints, with the site's verdict and what stands in its certificate's way."""
    return status_of(_site(site))
