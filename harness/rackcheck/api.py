"""What `import rackcheck` gives: it runs racks, and reads runs as frames. It neither prints nor exits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from rackcheck.ledger.campaign import failures_of
from rackcheck.model import hosts
from rackcheck.model.criteria import RepairKind
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Basis, Finding, Status, Verdict
from rackcheck.model.plan import Plan
from rackcheck.model.profile import Profile
from rackcheck.model.progress import fault_key
from rackcheck.model.results import Attachment, Results
from rackcheck.model.site_status import SiteStatus
from rackcheck.model.step import Step
from rackcheck.sdk.check import Cause, Tool, domain_check, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.declared import AtLeast, AtMost, check
from rackcheck.sdk.judging import Each, Measuring
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.workflows import observer
from rackcheck.workflows.results import results_today
from rackcheck.workflows.run import retest as retesting
from rackcheck.workflows.run import start as running
from rackcheck.workflows.run.launchers import Access
from rackcheck.workflows.run.plan import options
from rackcheck.workflows.run.visit import Concluded, Controls
from rackcheck.workflows.sign import amend as attaching
from rackcheck.workflows.site.history import history_of
from rackcheck.workflows.site.ledger import load_plugins, open_history, open_ledger, open_site
from rackcheck.workflows.site.status import status_of

if TYPE_CHECKING:
    import pandas as pd


__all__ = [
    "Access",
    "AtLeast",
    "AtMost",
    "Basis",
    "Cause",
    "Context",
    "Each",
    "Finding",
    "InputError",
    "Measuring",
    "Profile",
    "Progress",
    "RepairKind",
    "Run",
    "SiteFile",
    "Status",
    "Tool",
    "Verdict",
    "attach",
    "check",
    "compare",
    "domain_check",
    "failures",
    "history",
    "load_site",
    "open_run",
    "resume",
    "retest",
    "run",
    "runs",
    "site_check",
    "site_status",
    "status",
]


@dataclass(frozen=True)
class Progress:
    """What a `progress=` callable is given, in the run's own thread, each time that steps start or end."""

    folder: Path
    time: datetime
    """By the run's clock, which on a simulated site is virtual."""
    running: tuple[str, ...]
    """The ids of the steps now running."""
    findings: tuple[Finding, ...]
    """Those judged since the last event. A fault in the soak comes once, when it is first seen."""


class Listener(observer.Observer):
    def __init__(self, report: Callable[[Progress], object] | None) -> None:
        self._report = report
        self.messages: list[str] = []

    def note(self, text: str) -> None:
        self.messages.append(text)

    def warn(self, text: str) -> None:
        self.messages.append(text)

    @contextmanager
    def progress(
        self, plan: Plan, folder: RunFolder, now: Callable[[], datetime]
    ) -> Iterator[observer.Progress | None]:
        told_early: set[str] = set()

        def show(running: Sequence[Step], settled: Sequence[observer.CheckResult]) -> None:
            if self._report:
                findings = tuple(f for result in settled for f in result.findings if fault_key(f) not in told_early)
                told_early.update(fault_key(f) for result in settled if result.provisional for f in result.findings)
                self._report(Progress(folder.path, now(), tuple(step.id for step in running), findings))

        yield show


@dataclass(frozen=True, eq=False)
class Run:
    """A run folder, with its results as they were when it was opened."""

    path: Path
    results: Results = field(repr=False)
    """All of results.json."""
    messages: tuple[str, ...] = ()
    """What the command would have said beside the results, such as that a Slurm job could not be cancelled."""

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.verdict}{' (simulated)' if self.simulated else ''}, in {self.path}>"

    @property
    def id(self) -> str:
        return self.results.run

    @property
    def verdict(self) -> Verdict:
        return self.results.verdict

    @property
    def simulated(self) -> bool:
        return self.results.simulated

    @property
    def racks(self) -> dict[str, Verdict]:
        """Each rack's own verdict."""
        return {name: rack.verdict for name, rack in self.results.racks.items()}

    def findings(self) -> "pd.DataFrame":
        """One row a judgement. Failures are listed one by one, and a domain's passes are rolled up."""
        from rackcheck.workflows.site import frames

        return frames.findings(self.results)

    def punch_list(self) -> "pd.DataFrame":
        """One row a part to fix or to know of, numbered as in the report."""
        from rackcheck.workflows.site import frames

        return frames.punch_list(self.results)

    def measurements(self) -> "pd.DataFrame":
        """One row a sample: bandwidths, GPUs' power and temperature, ports' BER and light, and a site's own figures."""
        from rackcheck.workflows.site import frames

        return frames.measurements(self.results)

    def sweeps(self) -> "pd.DataFrame":
        """One row a message size of a collective."""
        from rackcheck.workflows.site import frames

        return frames.sweeps(self.results)

    def assets(self) -> "pd.DataFrame":
        """One row a GPU, NIC or switch tray, with its serial, position and versions."""
        from rackcheck.workflows.site import frames

        return frames.assets(self.results)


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
    nodes: Names = None,
    checks: Names = None,
    keep_going: bool = False,
    out: AnyPath | None = None,
    access: Access | None = None,
    progress: OnProgress = None,
    stop: Event | None = None,
) -> Run:
    """Tests racks, as `rackcheck run` does. Setting `stop` ends it early, with results that `resume` can complete."""
    loaded, trays = _site(site), ",".join(_names(nodes)) if nodes is not None else None
    chosen = options(profile, _names(phases), _names(racks), _names(partners), keep_going, trays, _names(checks))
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
    run: Run | AnyPath | None,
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
    nodes: Names = None,
) -> Run:
    """After a repair, measures what failed or could have been disturbed. `repairs` gives a part's kind of repair.

    With None for `run`, it finds the racks' acceptance. `nodes` are trays of racks that are in service.
    """
    parent = None if run is None else _folder(run)
    trays = [tray for text in _names(nodes) for tray in hosts.expand(text)]
    loaded, stated = _site(site), [f"{part}={kind}" for part, kind in (repairs or {}).items()]
    folder = None if out is None else _path(out)

    def workflow(controls: Controls) -> Concluded:
        chosen = _names(racks), _names(partners)
        return retesting.retest(parent, loaded, stated, *chosen, folder, controls, return_drained, trays)

    return _visit(workflow, access, progress, stop)


def attach(run: Run | AnyPath, file: AnyPath, *, about: str) -> Attachment:
    """Keeps an outside report with a run that is not yet signed."""
    return attaching.attach(_folder(run), _path(file), about)


def compare(first: Run | AnyPath, second: Run | AnyPath) -> "pd.DataFrame":
    """One row a figure of a domain or a group, with its mean in each run and the change."""
    from rackcheck.workflows.site.run_differences import figures

    a, b = (each if isinstance(each, Run) else open_run(each) for each in (first, second))
    return figures(a.results, b.results)


def history(site: SiteFile | AnyPath, *, racks: Names = None) -> "pd.DataFrame":
    """One row for each bandwidth of each domain in each of the site's runs."""
    return history_of(_site(site), _names(racks)).trends


def runs(site: SiteFile | AnyPath) -> "pd.DataFrame":
    """One row for each rack of each of the site's runs, oldest first. `folder` is what `open_run` takes."""
    from rackcheck.workflows.site import frames

    loaded = _site(site)
    return frames.runs(open_history(loaded), loaded.site.simulator is not None)


def failures(site: SiteFile | AnyPath) -> "pd.DataFrame":
    """One row a failure that the site has had, however many runs saw it, oldest first."""
    from rackcheck.workflows.site import frames

    loaded = _site(site)
    return frames.failures(failures_of(open_ledger(loaded, open_history(loaded))), loaded.site.simulator is not None)


def status(site: SiteFile | AnyPath) -> "pd.DataFrame":
    """One row a rack or a fabric, with its stage."""
    from rackcheck.workflows.site import frames

    return frames.status(site_status(site))


def site_status(site: SiteFile | AnyPath) -> SiteStatus:
    """All that `rackcheck status --json` prints, with the site's verdict and what stands in its certificate's way."""
    return status_of(_site(site))
