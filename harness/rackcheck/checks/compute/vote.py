"""The vote on silent data corruption. Every GPU computes the same products, and the minority is wrong.

GPUs with the same software vote together: across the racks of a run, and with those that the site has accepted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rackcheck.checks.common.programs import left_out
from rackcheck.checks.compute import probe
from rackcheck.checks.compute.gpu_figures import CONFIRMATIONS
from rackcheck.model import hosts
from rackcheck.model.artifacts import Agreed
from rackcheck.model.finding import WRONG_VALUES, Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk import gates
from rackcheck.sdk.check import CheckOutput, Needs, site_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed
from rackcheck.tools.gemm import PRECISIONS, Vote

_FEWEST_AGREEING = 3
"""So many GPUs that repeat themselves and agree prove that the work is deterministic."""

Ballots = Sequence[tuple[str, Vote]]
"""Each GPU's place with its result, once for every launch."""


def count(precision: str, ballots: Ballots, earlier: Mapping[str, int]) -> Iterator[Finding]:
    """What there is to say against the GPUs of one software. `earlier` gives how many other GPUs had each digest."""
    steady = {(where, vote.digest) for where, vote in ballots if not vote.differing}
    agreeing = Counter(digest for _, digest in steady) + Counter(earlier)
    proven = [(digest, gpus) for digest, gpus in agreeing.most_common() if gpus >= _FEWEST_AGREEING]
    is_tied = len(proven) > 1 and proven[0][1] == proven[1][1]
    name = precision.upper()
    for where, vote in ballots:
        status, cause = Status.ERROR, "no-vote"
        if not proven:
            message = f"no {_FEWEST_AGREEING} GPUs with its software repeat the same {name} product, so either that is "
            message += "not deterministic here, or the GPUs are wrong; test it beside a healthy rack"
        elif vote.differing:
            status, cause = Status.FAIL, WRONG_VALUES
            message = (
                f"{vote.differing:,} of its {vote.repeats:,} repeats of one {name} product differ from its first, "
            )
            message += f"where {proven[0][1]} GPUs give the same bits every time"
        elif vote.digest == proven[0][0] and not is_tied:
            continue
        else:
            usual, gpus = next(each for each in proven if each[0] != vote.digest)
            trays = {host_of(other) for other, digest in steady if digest == vote.digest}
            message = f"its {name} product has the digest {vote.digest}, where {gpus} GPUs have {usual}"
            if len(trays) == 1 and vote.digest not in earlier and gpus > agreeing[vote.digest]:
                status, cause = Status.FAIL, WRONG_VALUES
            else:
                # Faults in different trays seldom give the same wrong bits. A setting or a library does.
                message += f"; {hosts.fold(trays)} agree with each other, so look for software that differs"
        yield Finding(status, where, message, cause=cause, metric=precision)


def _launches(run: Context, domain: Domain) -> list[probe.ProbeResults]:
    """Every launch that was made counts, since a clean one does not clear a wrong one."""
    launches = []
    for label in ("1", *CONFIRMATIONS):
        for record in run.evidence.attempts(run.stored_id(probe.step_id(domain, label))):
            run.cite(record)
            launches.append(probe.results_in(run, domain, record))
    return launches


@site_check(
    "compute.corruption",
    WRONG_VALUES,
    passes="GPUs give the same bits for the same products, every time",
    needs=Needs.TRAYS,
    profiles=probe.PROFILES,
    lacks=probe.lacks_pytorch,
)
def corruption(run: Context) -> CheckOutput:
    """Hot GPUs repeat the same seeded BF16, FP8 and FP32 products, and all give the same bits. It needs PyTorch."""
    ballots: dict[tuple[str, str], list[tuple[str, Vote]]] = defaultdict(list)
    voters: list[str] = []
    for domain in run.plan.domains:
        if run.carries(domain, Phase.COMPUTE) or (run.plan.policy.in_service and not run.held_in(domain)):
            continue
        with run.behind_gate(gates.tray_load(run, domain)):
            first = probe.launch(run, domain, "1")
            yield from (*first.gaps, *left_out(run, domain))
        voters += first.gpus
        for results in _launches(run, domain):
            for where, gpu in results.gpus.items():
                software = f"{results.software[host_of(where)]}, {gpu.name} with {gpu.sms or 0:g} SMs"
                for precision in PRECISIONS:
                    ballots[software, precision].append((where, gpu.votes[precision]))
    objections: dict[object, Finding] = {}
    for (software, precision), own in ballots.items():
        for finding in count(precision, own, _earlier(run, software, precision)):
            objections.setdefault((finding.where, finding.status, finding.metric), finding)
    doubted = {finding.where for finding in objections.values()}
    yield from objections.values()
    yield from (passed(where) for where in voters if where not in doubted)
    for (software, precision), own in ballots.items():
        cleared = {where: vote.digest for where, vote in own if where not in doubted}
        by_rack = Counter((run.plan.racks_at(where), digest) for where, digest in cleared.items())
        yield from (Agreed(racks, software, precision, digest, gpus) for (racks, digest), gpus in by_rack.items())


def _earlier(run: Context, software: str, precision: str) -> Counter[str]:
    """The digests of accepted racks, and those that this run took before its soak."""
    digests: Counter[str] = Counter()
    of_this_run = (each for each in run.artifacts if isinstance(each, Agreed))
    for each in (*run.plan.earlier.votes, *of_this_run):
        if (each.software, each.precision) == (software, precision):
            digests[each.digest] += each.gpus
    return digests
