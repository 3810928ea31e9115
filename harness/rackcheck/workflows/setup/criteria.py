"""Lists the checks, and makes a site's criteria file from reference runs or from line rates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tomlkit

from rackcheck.engine.catalogue import CHECKS
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import Criteria
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Basis, Finding, Phase, Status
from rackcheck.model.profile import Profile
from rackcheck.model.results import Results
from rackcheck.sdk.check import EVERY
from rackcheck.store import criteria_file


def check_list() -> str:
    lines = ["| Check | Profiles | What must hold |", "|---|---|---|"]
    for check in sorted(CHECKS.values(), key=lambda check: list(Phase).index(check.phase)):
        profiles = "all" if check.profiles == EVERY else ", ".join(name for name in Profile if name in check.profiles)
        lines.append(f"| `{check.name}` | {profiles} | {check.about} |")
    return "\n".join(lines) + "\n"


_LIMIT_OF = {
    "scale-out.all-reduce": "scale-out.mixed-all-reduce",
    "scale-out.across-units": "scale-out.alltoall-across-units",
}
# The first is a vendor's own limit; the others are one test's figures at sizes that have their own limits.
_NOT_DERIVED = ("links.bandwidth", "scale-out.unit", "scale-out.site")


def _racks_of(run: Results, domain: str) -> tuple[str, ...]:
    return tuple(name for name, rack in run.racks.items() if rack.domain == domain)


def _missed_a_guess(finding: Finding) -> bool:
    return finding.status is Status.FAIL and finding.basis is Basis.PROVISIONAL and (finding.unit or "").endswith("/s")


def _is_a_reference(run: Results, rack: str) -> bool:
    """Whether it was accepted, or would have been but for provisional floors and the tests that those held back."""
    own = (f for f in run.findings if rack in (f.racks or ()))
    faults = [f for f in own if not f.status.good and f.status is not Status.SKIPPED]
    missed_only_guesses = run.can_accept and bool(faults) and all(map(_missed_a_guess, faults))
    return run.racks[rack].verdict.is_acceptance or missed_only_guesses


def from_runs(runs: Sequence[Results], margin_percent: float, base: Criteria | None = None) -> str:
    """Each floor goes `margin_percent` under the slowest reference rack's mean. All else is as in `base`."""
    figures: dict[str, list[tuple[Measurement, Results]]] = defaultdict(list)
    for run in runs:
        if (run.generation, run.shape) != (runs[0].generation, runs[0].shape):
            raise InputError(f"{run.run} is of another generation or shape than {runs[0].run}; derive from one kind")
        accepted = {name for name in run.racks if _is_a_reference(run, name)}
        if not accepted:
            raise InputError(f"{run.run} has no rack that was accepted, or that failed only provisional limits")
        # A figure that was waived, or laid to the fabric, is no reference.
        amiss = (f for f in run.findings if not f.status.good or f.status is Status.WAIVED)
        doubtful = {(f.check, f.where) for f in amiss if not _missed_a_guess(f)}
        for each in (each for each in run.gpu_figures if accepted.issuperset(_racks_of(run, each.where))):
            rates = [value for value in each.values if value]
            if rates and each.name in run.limits and run.limits[each.name].basis is Basis.PROVISIONAL:
                # Its floor holds for every GPU, so the slowest counts.
                slowest = Measurement(each.name, each.where, _racks_of(run, each.where), None, (min(rates),), "", "")
                figures[each.name].append((replace(slowest, floor=run.limits[each.name].fail), run))
        for figure in run.figures:
            name = _LIMIT_OF.get(figure.name, figure.name)
            if (
                figure.path
                and name in run.limits
                and name not in _NOT_DERIVED
                and accepted.issuperset(figure.racks)
                and (figure.name, figure.where) not in doubtful
            ):
                figures[name].append((figure, run))
    limits: dict[str, Any] = {}
    for name, own in figures.items():
        # A limit that is a share stays one: its present value and floor give the rate that it refers to.
        levels = [f.value * (run.limits[name].fail or 1) / (f.floor or 1) for f, run in own]
        usual, simulated = own[0][1].limits[name], any(run.simulated for _, run in own)
        racks = len({(run.site, rack) for figure, run in own for rack in figure.racks})
        source = (
            f"{margin_percent:g}% under the slowest of {racks} {'SIMULATED ' if simulated else ''}racks, "
            f"in {', '.join(dict.fromkeys(run.run for _, run in own))}"
        )
        limits[name] = {"unit": usual.unit, "fail": round(min(levels) * (1 - margin_percent / 100), 1)}
        limits[name] |= {"warn": round(min(levels) * (1 - margin_percent / 200), 1)} if usual.warn is not None else {}
        limits[name] |= {"source": source, "basis": str(Basis.PROVISIONAL if simulated else Basis.DERIVED)}
    return criteria_file.extending_text(base or criteria_file.shipped_criteria(runs[0].generation), limits)


def from_line_rates(base: Criteria, link_gbyte_s: float | None, nic_gbit_s: float | None) -> str:
    """Floors keep their share of the link rate. No measurement backs them, so they are provisional."""
    hardware = {name: rate for name, rate in (("link_gbyte_s", link_gbyte_s), ("nic_gbit_s", nic_gbit_s)) if rate}
    limits = {}
    if link_gbyte_s:
        ratio = link_gbyte_s / base.hardware.link_gbyte_s
        on_nvlink: tuple[str, ...] = (
            "nvlink.link-rate",
            "scale-up.all",
            "scale-up.pair",
            "scale-up.bisect",
            "scale-out.mixed",
        )
        on_nvlink += ("scale-up.reduce-scatter", "scale-up.sendrecv")
        for name, limit in base.limits.items():
            if name.startswith(on_nvlink) and limit.fail and not limit.is_share:
                source = f"The shipped {limit.fail:g} GB/s, scaled to links of {link_gbyte_s:g} GB/s"
                limits[name] = {"fail": round(limit.fail * ratio, 3), "source": source, "basis": str(Basis.PROVISIONAL)}
    return tomlkit.dumps({"extends": base.generation, "hardware": hardware} | ({"limits": limits} if limits else {}))


def differences(a: Criteria, b: Criteria) -> list[tuple[str, object, object]]:
    first, second = (criteria_file.flat(each.model_dump(mode="json")) for each in (a, b))
    return [(key, first.get(key), second.get(key)) for key in first | second if first.get(key) != second.get(key)]
