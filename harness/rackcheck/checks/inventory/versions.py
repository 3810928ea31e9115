"""Driver and firmware are the same across a domain, and the same as the site's baseline."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from rackcheck.checks.common.programs import GPU_QUERY
from rackcheck.checks.inventory.gpu_state import gpus_of
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.site import Version, allowed
from rackcheck.sdk.check import CheckOutput, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import commonest, passed
from rackcheck.sdk.readings import read


def _due(name: str, versions: Mapping[str, Mapping[str, str]], listed: Sequence[str]) -> str:
    """The commonest of those that the baseline allows. A domain has one version, even during a rollout."""
    seen = (own[name] for own in versions.values() if name in own)
    return commonest(each for each in seen if not listed or each.lower() in map(str.lower, listed)) or next(
        iter(listed), ""
    )


def _in_words(version: str, due: str, listed: Sequence[str]) -> str:
    is_allowed = not listed or version.lower() in map(str.lower, listed)
    return f"the others have {due}" if is_allowed else f"the baseline is {' or '.join(listed)}"


def last_read(run: Context, domain: Domain) -> dict[str, Mapping[str, str]]:
    """The versions in the trays that a test of serviced trays leaves alone, as the last run read them."""
    in_use = run.plan.trays_in_use(domain)
    return {part.where: part.versions for part in run.plan.earlier.parts if host_of(part.where) in in_use}


def agree(
    versions: Mapping[str, Mapping[str, str]],
    baseline: Mapping[str, Version | None],
    optional: Collection[str] = (),
    beside: Mapping[str, Mapping[str, str]] | None = None,
) -> Iterator[Finding]:
    """Compares each part's versions with the baseline, or else with most parts'. Any may lack those in `optional`.

    The parts in `beside` count toward what most have, and are not judged.
    """
    components = sorted(
        {name for own in versions.values() for name in own} | {name for name in baseline if baseline[name]}
    )
    usual = {name: _due(name, {**(beside or {}), **versions}, allowed(baseline.get(name))) for name in components}
    for where, own in versions.items():
        unknown = [name for name in components if name not in own and name not in optional] if own else ["version"]
        due = {name: usual[name] for name in components if name in own}
        wrong = [name for name in due if own[name].lower() != due[name].lower()]
        differences = [
            f"{name} {own[name]}, where {_in_words(own[name], due[name], allowed(baseline.get(name)))}"
            for name in wrong
        ]
        odd = " ".join(f"{name} {own[name]}" for name in wrong)
        if differences:
            yield Finding(Status.FAIL, where, "; ".join(differences), part=host_of(where), metric=odd)
        elif unknown:
            yield Finding(Status.ERROR, where, f"no {' or '.join(unknown)} is reported", cause="not-measured")
        else:
            yield passed(where)


def driver_of(run: Context, domain: Domain) -> str:
    def usual() -> str:
        return commonest(gpu.versions.get("driver", "") for gpu in gpus_of(run, domain).values()) or "unknown"

    return run.remember(("driver", domain.name), usual)


@domain_check("inventory.versions", "version-skew", passes="GPUs have the same driver, VBIOS and GSP firmware")
def gpu_versions(run: Context, domain: Domain) -> CheckOutput:
    """Driver, VBIOS and GSP firmware are equal across the domain, and equal to the baseline if there is one."""
    yield from read(run, GPU_QUERY, domain).gaps
    baseline = run.plan.site.versions.model_dump(include={"driver", "vbios", "gsp_firmware"})
    versions = {where: gpu.versions for where, gpu in gpus_of(run, domain).items() if not gpu.lost}
    yield from agree(versions, baseline, beside=last_read(run, domain))
