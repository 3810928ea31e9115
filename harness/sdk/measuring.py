"""What the function of a declared check is given: a way to run its tools."""

from dataclasses import dataclass, field, replace
from typing import Any

from harness.model import hosts
from harness.model.finding import Finding, Status
from harness.model.plan import Domain, Plan
from harness.model.step import JOB, Command, ExitReason, Record, StepKind
from harness.sdk.check import Needs
from harness.sdk.context import Context
from harness.sdk.failures import fault_of
from harness.sdk.readings import Probe, Readings, T, read
from harness.sdk.summaries import Parsed
from harness.sdk.tool import Tool
from harness.tools.text import last_words

_KINDS = {Needs.READING: StepKind.TRAYS, Needs.TRAYS: StepKind.LOAD, Needs.DOMAIN: StepKind.MPI}
_TYPICAL_S = 20
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
"""What a parser raises on text that it did not expect, such as TypeError from `re.search(...)[1]`."""


class Unmeasured(Exception):
    """A tool gave no value. The check's framework reports the finding."""

    def __init__(self, finding: Finding, exit_code: int | None = None) -> None:
        super().__init__(finding.message)
        self.finding, self.exit_code = finding, exit_code


class Unread(Exception):
    """A tray gave no reading. `Measuring.gaps` says why."""


_Results = dict[str, Unmeasured | tuple[Any]]
"""By host, or under JOB: the parsed output in a tuple, or why there is none."""


@dataclass(frozen=True)
class Measuring:
    context: Context
    domain: Domain
    label: str = ""
    """Sets the steps of a confirmation apart from the first."""
    gaps: list[Finding] = field(default_factory=list)
    """What went wrong with the readings that it has given."""
    _readings: dict[str, Readings[Any]] = field(default_factory=dict)
    _results: dict[str, _Results] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return self.context.plan

    @property
    def trays(self) -> tuple[str, ...]:
        """The trays that the check can use. One that loads them, or runs in a step, needs them allocated."""
        check = self.context.check
        only_logs_in = check.needs is Needs.READING and not any(tool.in_container for tool in check.tools)
        return self.domain.trays if only_logs_in else self.context.held_in(self.domain)

    def read_all(self, probe: Probe[T]) -> dict[str, T]:
        """By tray: a reading that other checks share. Trays that gave none are reported for it."""
        if probe.name not in self._readings:
            self._readings[probe.name] = read(self.context, probe, self.domain)
            self.gaps.extend(self._readings[probe.name].gaps)
        return self._readings[probe.name].values

    def read(self, probe: Probe[T], on: str) -> T:
        if on not in self.read_all(probe):
            raise Unread
        return self.read_all(probe)[on]

    def run(self, tool: Tool, on: str) -> Any:
        """The tool's parsed output on a tray, or on the rack for an MPI job. One step serves all the rack's trays."""
        check = self.context.check
        if tool not in check.tools:
            raise ValueError(f"{check.name} runs {tool.key}, which is not among its `tools`")
        step_id, kind = f"{self.domain.name}/{tool.step_in(check.phase)}{self.label}", _KINDS[check.needs]
        if step_id not in self._results:
            collect = self._as_one_job if kind is StepKind.MPI else self._on_each_tray
            self._results[step_id] = collect(tool, step_id, kind)
        result = self._results[step_id].get(JOB if kind is StepKind.MPI else on)
        if result is None:
            raise Unmeasured(self.context.skipped(on))
        if isinstance(result, Unmeasured):
            raise Unmeasured(replace(result.finding, where=on), result.exit_code)
        return result[0]

    def _as_one_job(self, tool: Tool, step_id: str, kind: StepKind) -> _Results:
        tasks = tool.tasks_per_tray or self.plan.criteria.hardware.gpus_per_tray
        record = self.context.need(step_id, kind, self.domain.trays, self._command(tool, kind), tasks)
        return self._read(tool, record) if record else {}

    def _on_each_tray(self, tool: Tool, step_id: str, kind: StepKind) -> _Results:
        """Each tray's first answer. `resume` asks again only the trays that gave none, so no failure is lost."""
        run, results = self.context, _Results()
        for record in run.evidence.attempts(step_id):
            answered = [tray for tray in record.exits if tray not in results and not run.is_retried(record, [tray])]
            if answered:
                run.cite(record)
                read = self._read(tool, record)
                results |= {tray: read[tray] for tray in answered}
        if missing := tuple(tray for tray in self.trays if tray not in results):
            run.need(step_id, kind, missing, self._command(tool, kind))
        return results

    def _command(self, tool: Tool, kind: StepKind) -> Command:
        site = self.plan.site
        typical_s = min(_TYPICAL_S if kind.is_load else 2, tool.seconds)
        env = site.tuning if kind.is_load or tool.in_container else {}
        return Command(tool.argv(site), tool.seconds, typical_s, env, tool.in_container)

    def _read(self, tool: Tool, record: Record) -> _Results:
        def values() -> _Results:
            outputs = self.context.evidence.parsed(record, str, tool.with_stderr)
            return {host: self._value(tool, parsed, host) for host, parsed in outputs.items()}

        return self.context.remember(("values", record.step.key), values)

    def _value(self, tool: Tool, parsed: Parsed[str], host: str) -> Unmeasured | tuple[Any]:
        program, end = tool.program(self.plan.site), parsed.exit
        trays = {hosts.short(tray): tray for tray in self.domain.trays} if host == JOB else None
        if fault := fault_of(program, parsed, host, trays):
            cause = "interrupted" if end.ending.is_retried and host == JOB else fault.cause
            return Unmeasured(replace(fault, cause=cause), end.code if end.ending is ExitReason.EXITED else None)
        try:
            return (tool.parse(parsed.value),)
        except _PARSE_ERRORS as error:
            said = last_words(parsed.value) or "it printed nothing"
            message = f"{program}: its output cannot be read ({error}): {said}"
            return Unmeasured(Finding(Status.ERROR, host, message, cause="not-measured", metric=program))
