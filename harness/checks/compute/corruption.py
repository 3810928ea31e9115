"""A vote on silent data corruption: every GPU computes the same products, and the minority is wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from harness.checks.common.loadable import left_out
from harness.checks.compute import probe
from harness.checks.compute.gpu_figures import CONFIRMATIONS
from harness.checks.compute.probe import ProbeResults
from harness.model import hosts
from harness.model.artifacts import Untested
from harness.model.finding import Finding, Status, host_of
from harness.model.plan import Domain
from harness.sdk import gates
from harness.sdk.check import CheckOutput, Needs, domain_check
from harness.sdk.context import Context
from harness.sdk.limits import passed
from harness.tools.gemm import PRECISIONS, Vote

_FEWEST_VOTERS = 3
_MAJORITY = 0.75
"""The share of GPUs that must agree, and repeat themselves, to show that the work is deterministic."""


def _count(domain: Domain, precision: str, votes: Mapping[str, Vote]) -> Iterator[Finding | Untested]:
    """What there is to say against the GPUs of one software, by one product."""
    steady = {where: vote.digest for where, vote in votes.items() if not vote.differing}
    usual, agreeing = next(iter(Counter(steady.values()).most_common(1)), ("", 0))
    name = precision.upper()
    if agreeing < _MAJORITY * len(votes):
        why = f"{len(votes) - len(steady)} of {len(votes)} GPUs do not repeat their own result, and {agreeing} agree"
        message = f"the {name} product is not deterministic here, or many GPUs are wrong: {why}"
        yield Finding(Status.WARN, domain.name, message, cause="no-vote", metric=precision)
        yield Untested(f"silent data corruption in {name}", "the GPUs' results have no majority", domain.racks)
        return
    for where, vote in votes.items():
        if vote.differing:
            message = (
                f"{vote.differing:,} of its {vote.repeats:,} repeats of one {name} product differ from its first, "
                f"where {agreeing} GPUs give the same bits every time"
            )
            yield Finding(Status.FAIL, where, message, metric=precision)
        elif vote.digest != usual:
            trays = {host_of(other) for other, digest in steady.items() if digest == vote.digest}
            message = f"its {name} product has the digest {vote.digest}, where {agreeing} GPUs have {usual}"
            if len(trays) == 1:
                yield Finding(Status.FAIL, where, message, metric=precision)
            else:
                # Faults in different trays do not give the same wrong bits. A setting or a library does.
                message += f"; {hosts.fold(trays)} agree with each other, so their software differs"
                yield Finding(Status.WARN, where, message, cause="no-vote", metric=precision)


def vote(domain: Domain, results: ProbeResults) -> Iterator[Finding | Untested]:
    """What one launch has against its GPUs. Only those of the same software and kind give the same bits."""
    groups = defaultdict(list)
    for where, gpu in results.gpus.items():
        groups[results.software[host_of(where)], gpu.name, gpu.sms].append(where)
    for places in groups.values():
        if len(places) < _FEWEST_VOTERS:
            message = (
                f"fewer than {_FEWEST_VOTERS} GPUs have its software and its number of SMs, so no vote can be held"
            )
            yield from (Finding(Status.ERROR, where, message, cause="no-vote") for where in places)
            continue
        for precision in PRECISIONS:
            yield from _count(domain, precision, {where: results.gpus[where].votes[precision] for where in places})


@domain_check(
    "compute.corruption",
    "wrong-values",
    passes="GPUs give the same bits for the same products, every time",
    needs=Needs.TRAYS,
    profiles=probe.PROFILES,
    gate=gates.tray_load,
    lacks=probe.lacks_pytorch,
)
def corruption(run: Context, domain: Domain) -> CheckOutput:
    """Hot GPUs repeat the same seeded BF16, FP8 and FP32 products, and all give the same bits. It needs PyTorch."""
    results = probe.launch(run, domain, "1")
    yield from (*results.gaps, *left_out(run, domain))
    objections: dict[object, Finding | Untested] = {}
    # Every launch that was made counts, since a clean one does not clear a wrong one.
    for label in ("1", *CONFIRMATIONS):
        for record in run.evidence.attempts(probe.step_id(domain, label)):
            for item in vote(domain, probe.results_in(run, domain, record)):
                run.cite(record)
                objections.setdefault(
                    (item.where, item.status, item.metric) if isinstance(item, Finding) else item, item
                )
    yield from objections.values()
    doubted = {item.where for item in objections.values() if isinstance(item, Finding)}
    yield from (passed(where) for where in results.gpus if doubted.isdisjoint((where, domain.name)))
