"""Accepts or rejects NVL72 racks. This is the Python API: docs/api.md describes it."""

from harness import __version__
from harness.api.functions import (
    attach,
    compare,
    history,
    load_site,
    open_run,
    resume,
    retest,
    run,
    runs,
    site_status,
    status,
)
from harness.api.progress import Progress
from harness.api.stored_run import Run
from harness.model.criteria import RepairKind
from harness.model.errors import InputError
from harness.model.finding import Basis, Finding, Status, Verdict
from harness.model.profile import Profile
from harness.sdk.cause import Cause
from harness.sdk.check import domain_check, site_check
from harness.sdk.context import Context
from harness.sdk.declared import AtLeast, AtMost, check
from harness.sdk.judging import Each
from harness.sdk.measuring import Measuring
from harness.sdk.tool import Tool
from harness.store.settings import SiteFile
from harness.workflows.launchers import Access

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
    "__version__",
    "attach",
    "check",
    "compare",
    "domain_check",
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
