"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
SiteOption = Annotated[Path, Option("--site", help="The site file.")]
Out = Annotated[Path | None, Option("--out", help="The run folder to make. Default: a new one under the site's runs.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
ProfileOption = Annotated[str, Option("--profile", help="acceptance, bringup, nightly, quick or trial.")]
Phases = Annotated[list[str] | None, Option("--phase", help="Run only this phase, after preflight. May be repeated.")]
Racks = Annotated[list[str] | None, Option("--rack", help="Only this rack, or range of racks. May be repeated.")]
Nodes = Annotated[
    str | None,
    Option("--nodes", metavar="LIST", help="Only these trays. Such a run can fail a rack, and cannot accept it."),
]
Checks = Annotated[
    list[str] | None, Option("--check", metavar="NAME", help="Only this check, or pattern of checks. May be repeated.")
]
Partners = Annotated[list[str] | None, Option("--partner", help="An accepted rack to pair with. It is not judged.")]
KeepGoing = Annotated[bool, Option("--keep-going", help="Lift the gates between phases.")]
JobId = Annotated[
    str | None, Option("--jobid", help="Work inside this allocation. Default: $SLURM_JOB_ID, except in a nightly run.")
]
TrustNewHosts = Annotated[
    bool, Option("--trust-new-hosts", help="Accept and record the keys of hosts not seen before.")
]
AskPassword = Annotated[
    bool,
    Option("--ask-switch-password", help="Prompt for the switch trays' password. Default: $RACKCHECK_SWITCH_PASSWORD."),
]
Drain = Annotated[
    bool,
    Option("--drain", help="Afterwards, drain (on Kubernetes, cordon) each tray that is blamed for a hardware fault."),
]
Detach = Annotated[
    bool, Option("--detach", help="Check the input, print the run's folder, and go on in the background.")
]
Signable = Annotated[Path, Argument(metavar="RUN", help="A run folder, or a site certificate.")]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", envvar="RACKCHECK_PLUGINS", help="Load this plugin, whose checks the run has. May be repeated."),
]
Repairs = Annotated[
    list[str] | None,
    Option("--repair", help="PART=KIND: a repair that was made, where no serial shows it. May be repeated."),
]
