"""Launches the training load, and turns what it printed into proven figures or into faults that name their GPUs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from rackcheck.checks.common.path import Contradiction, Proof, Test, prove_domains, prove_transport, tray_names
from rackcheck.checks.common.programs import addresses_of, rail_functions
from rackcheck.checks.inventory.versions import driver_of
from rackcheck.checks.training import blame
from rackcheck.model import hosts
from rackcheck.model.artifacts import Trained
from rackcheck.model.finding import WRONG_VALUES, DataPath, Finding, Status
from rackcheck.model.plan import Domain
from rackcheck.model.step import JOB, ExitReason, Record, StepKind
from rackcheck.model.wording import counted
from rackcheck.networks import network_of
from rackcheck.sdk.context import Context
from rackcheck.sdk.readings import fault_of, not_understood
from rackcheck.sdk.spans import name_of
from rackcheck.sdk.summaries import Parsed
from rackcheck.tools import burn, training
from rackcheck.tools.nccl import Collective
from rackcheck.tools.training import Training

_FIRST_PORT, _PORTS = 29572, 400
_WHAT = "the training load"


@dataclass(frozen=True)
class Launch:
    """Its faults, or else its figures. A fault that names no part lies at the racks that took part."""

    faults: tuple[Finding, ...] = ()
    trained: Trained | None = None
    busy_tflop_s: dict[str, float] = field(default_factory=dict)
    """By GPU: its rate while it computes between collectives."""
    heat: dict[str, burn.GpuUnderLoad] = field(default_factory=dict)
    checked_s: float = 0
    """The time of its steps, without start-up."""
    record: Record | None = None


def trays_of(run: Context, domains: Sequence[Domain]) -> tuple[str, ...]:
    """Every rack holds the same model, so each gives as many trays as the shortest has."""
    fewest = min(len(run.trays_of(domain)) for domain in domains)
    return tuple(tray for domain in domains for tray in run.trays_of(domain)[:fewest])


def step(run: Context, step_id: str, domains: Sequence[Domain], seconds: int = 0) -> Record | None:
    plan, trays = run.plan, trays_of(run, domains)
    master = addresses_of(run, domains[0]).get(trays[0], trays[0])
    port = _FIRST_PORT + plan.site.racks.index(plan.site.rack_of[trays[0]]) % _PORTS
    limit_s = plan.criteria.method.collective_seconds * (1 + len(trays) // 256)
    command = training.command(
        plan.site, master, port, len(domains), len(trays), seconds, limit_s, rail_functions(plan)
    )
    command = replace(command, env=network_of(plan).nccl_env(plan) | command.env)
    return run.need(step_id, StepKind.MPI, trays, command, plan.criteria.hardware.gpus_per_tray, ordered=True)


def output_of(run: Context, record: Record) -> Parsed[Training]:
    return run.evidence.parsed(record, training.parse, with_stderr=True)[JOB]


def launch(
    run: Context,
    step_id: str,
    domains: Sequence[Domain],
    seconds: int = 0,
    deterministic: Collection[str] = (),
) -> Launch:
    """`deterministic` is software that has replayed cleanly elsewhere, beyond what the run's results show so far."""
    where = name_of(domains)
    if (record := step(run, step_id, domains, seconds)) is None:
        return Launch((run.skipped(where),))
    output = output_of(run, record).value
    if not output.differences:
        return run.remember(("training", record.step.key), lambda: _assess(run, record, domains), cite=True)
    proven = {*deterministic, *(each.pytorch for each in run.artifacts if isinstance(each, Trained))}
    suspects, is_proven = blame.odd_ranks(output.differences), output.software in proven
    if suspects and not (is_proven or blame.has_replayed_cleanly(output)):
        replay = step(run, f"{step_id}-replay", domains)
        if replay is None:
            return Launch((*wrong_bits(run, record, where, is_proven=False), run.skipped(where)), record=record)
        again = output_of(run, replay).value
        named_again = blame.odd_ranks(again.differences).keys()
        is_proven = blame.has_replayed_cleanly(again) or (bool(named_again) and named_again <= suspects.keys())
    return Launch(wrong_bits(run, record, where, is_proven), record=record)


def _gpus(run: Context, record: Record, output: Training) -> dict[int, str]:
    """The GPU of each rank, from its own line."""
    names = tray_names(run, record.step.hosts)
    known = {number: rank for number, rank in output.ranks.items() if hosts.short(rank.host) in names}
    return {number: f"{names[hosts.short(rank.host)]}/gpu{rank.gpu}" for number, rank in known.items()}


def wrong_bits(run: Context, record: Record, where: str, is_proven: bool) -> tuple[Finding, ...]:
    """The faults of a launch whose passes differ. Hardware is blamed only if the work is known to be deterministic."""
    output = output_of(run, record).value
    gpus, suspects = _gpus(run, record, output), blame.odd_ranks(output.differences)
    if not (is_proven or blame.has_replayed_cleanly(output)):
        message = f"replays of {_WHAT} differ, first in the {output.differences[0].what}, and none was clean; "
        message += "either it is not deterministic with this software, or GPUs are wrong: test it beside a healthy rack"
        return (Finding(Status.ERROR, where, message, cause="no-vote"),)
    faults = []
    for rank, difference in suspects.items():
        message = f"in training, what it {difference.side} ({difference.what}) differs from the same work "
        message += "on two other GPUs, though the load replays bit for bit on healthy ones"
        faults.append(Finding(Status.FAIL, gpus.get(rank, where), message, cause=WRONG_VALUES, metric="training"))
    message = (
        f"three replays of {_WHAT} gave three results in the {output.differences[0].what}; other replays are clean"
    )
    return tuple(faults) or (Finding(Status.FAIL, where, message, cause=WRONG_VALUES, metric="training"),)


def hangs(run: Context, record: Record, where: str) -> tuple[Finding, ...]:
    output = output_of(run, record).value
    gpus, waiting = _gpus(run, record, output), sum(output.stuck.values())
    faults = []
    for rank in blame.hung_ranks(output):
        how = "it stopped between two collectives" if rank in output.stuck else "its process fell silent"
        message = f"training hung: {how}, and {counted(waiting, 'rank')} waited in a collective"
        faults.append(Finding(Status.FAIL, gpus.get(rank, where), message, cause="hang"))
    return tuple(faults) or (Finding(Status.FAIL, where, "training hung, and no rank stands out", cause="hang"),)


def _faults(run: Context, record: Record, where: str) -> tuple[Finding, ...]:
    parsed = output_of(run, record)
    output, end, ranks = parsed.value, parsed.exit, len(record.step.hosts) * record.step.tasks
    if end.ending not in (ExitReason.EXITED, ExitReason.TIMED_OUT):
        fault = fault_of(_WHAT, parsed, where)
        assert fault
        lost = end.lost[0] if len(end.lost) == 1 else None
        return (replace(fault, cause="interrupted" if end.ending.is_retried else fault.cause, part=lost),)
    # A rank that meets an error of its own leaves the others stuck.
    is_explained = parsed.failure is not None and parsed.failure.cause not in ("crash", "hang", "needs-root")
    if output.stuck and not is_explained:
        return hangs(run, record, where)
    if fault := fault_of(_WHAT, parsed, where, tray_names(run, record.step.hosts), program="python"):
        if end.ending is ExitReason.TIMED_OUT:
            return (replace(fault, cause="hang"),)
        return (replace(fault, cause="crash") if fault.cause == "not-measured" and end.code else fault,)
    is_timed = all(0 < each < math.inf for each in (*output.busy_s.values(), *(own.step_s for own in output.passes)))
    is_whole = sorted(output.ranks) == sorted(output.busy_s) == list(range(ranks))
    if output.model and output.model.ranks != ranks:
        message = f"{_WHAT} ran as jobs of {counted(output.model.ranks, 'rank')}, not as one of {ranks}"
        return (Finding(Status.INVALID, where, message, cause="mpi-launch"),)
    if not (output.model and is_whole and is_timed and blame.has_replayed_cleanly(output)):
        return (not_understood(where, "python", f"{_WHAT} gave a result for {len(output.busy_s)} of {ranks} ranks"),)
    if len({each.digest for each in output.passes}) > 1:
        return (Finding(Status.ERROR, where, f"the rounds of {_WHAT} gave different results", cause="no-vote"),)
    first = output.passes[0]
    if not first.last_loss < first.first_loss:
        message = f"the loss of {_WHAT} went from {first.first_loss:g} to {first.last_loss:g}, alike in every replay"
        return (Finding(Status.ERROR, where, message, cause="not-measured"),)
    return ()


def _prove(run: Context, record: Record, domains: Sequence[Domain], path: DataPath) -> Proof:
    output, trays, hardware = output_of(run, record).value, record.step.hosts, run.plan.criteria.hardware
    due = [f"{tray}/gpu{index}" for tray in trays for index in range(hardware.gpus_per_tray)]
    if _gpus(run, record, output) != dict(enumerate(due)):
        raise Contradiction("its ranks did not lie one on each GPU, in the order of the trays")
    for rank in output.ranks.values():
        if not any(name in rank.name for name in hardware.gpu_names):
            raise Contradiction(f"it ran on {rank.name}, not on {run.plan.site.generation} GPUs", "wrong-gpu")
    proof, names = Proof([f"rank lines: {len(due)} ranks on {counted(len(trays), 'tray')}"]), tray_names(run, trays)
    prove_domains(run, trays, output.debug, proof)
    # Each rack and each rail has a communicator too. That of all the ranks shows what NCCL takes for a domain.
    of_all = replace(output.debug, communicators={each for each in output.debug.communicators if each[0] == len(due)})
    if len(trays) > 1:
        prove_transport(run, of_all, Test(Collective.ALLTOALL, path), trays, names, proof)
    if len(domains) > 1 and of_all.transports and not of_all.networks:
        raise Contradiction(f"it used no NIC: NCCL connected only via {', '.join(sorted(of_all.transports))}")
    return proof


def _assess(run: Context, record: Record, domains: Sequence[Domain]) -> Launch:
    where, output = name_of(domains), output_of(run, record).value
    if faults := _faults(run, record, where):
        return Launch(faults, record=record)
    path = DataPath.SCALE_UP if len(domains) == 1 else DataPath.MIXED
    try:
        proof = _prove(run, record, domains, path)
    except Contradiction as wrong:
        part = wrong.parts[0] if len(wrong.parts) == 1 else None
        return Launch(
            (Finding(Status.INVALID, where, f"{_WHAT}: {wrong}", cause=wrong.cause, part=part),), record=record
        )
    assert output.model
    gpus, step_tflop = _gpus(run, record, output), output.model.step_flop / 1e12
    step_s, drivers = median(each.step_s for each in output.passes), {driver_of(run, each) for each in domains}
    trained = Trained(
        where,
        tuple(rack for domain in domains for rack in domain.racks),
        path,
        len(gpus),
        output.model.layers,
        float(f"{step_s:.4g}"),
        float(f"{step_tflop / step_s:.5g}"),
        round(output.passes[0].first_loss, 3),
        round(output.passes[0].last_loss, 3),
        output.software,
        "+".join(sorted(drivers)),
        tuple(proof.proofs),
    )
    trays = {rank: gpus[rank].partition("/")[0] for rank in output.heat if rank in gpus}
    return Launch(
        trained=trained,
        busy_tflop_s={gpus[rank]: step_tflop / seconds for rank, seconds in sorted(output.busy_s.items())},
        heat={f"{tray}/gpu{index}": own for rank, tray in trays.items() for index, own in output.heat[rank].items()},
        checked_s=min(record.seconds, output.model.steps * sum(each.step_s for each in output.passes)),
        record=record,
    )


def failures_in(run: Context, record: Record, where: str) -> tuple[Finding, ...]:
    """What a step showed before it was cut short, if it was one of training."""
    if not training.is_training(record.step.command.argv):
        return ()
    output = output_of(run, record).value
    if output.differences:
        proven = (each.pytorch for each in run.artifacts if isinstance(each, Trained))
        return wrong_bits(run, record, where, output.software in proven)
    return hangs(run, record, where) if output.stuck and not record.exits[JOB].lost else ()
