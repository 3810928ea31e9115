"""The checks and causes that a run can use, gathered from their declarations."""

import pkgutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType

from rackcheck.model.errors import InputError, suggest
from rackcheck.model.plan import names_check
from rackcheck.sdk.check import OPTICS, Cause, Check, Figure, Tool


def _modules_of(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    if hasattr(module, "__path__"):
        for found in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
            if not found.name.endswith(".__main__"):
                yield import_module(found.name)


def checks_in(module: ModuleType) -> Iterator[Check]:
    """Every check at the top level of a module, alone or in a list; of a package, in every module under it."""
    for each in _modules_of(module):
        for value in vars(each).values():
            candidates = value if isinstance(value, tuple | list) else (value,)
            yield from (candidate for candidate in candidates if isinstance(candidate, Check))


def causes_in(package: ModuleType) -> dict[str, Cause]:
    """The `CAUSES` tables of every module under a package."""
    return {code: cause for each in _modules_of(package) for code, cause in getattr(each, "CAUSES", {}).items()}


@dataclass(frozen=True)
class Registry:
    checks: Mapping[str, Check]
    """In the order in which they run."""
    causes: Mapping[str, Cause]
    """By rank."""
    order: Sequence[str] = ()
    """Within a stage of a phase, the checks that it names run first, in this order."""

    def plus(self, checks: Iterable[Check]) -> "Registry":
        """The registry with these checks added, and the causes that they declare."""
        merged, causes = dict(self.checks), dict(self.causes)
        for check in checks:
            if merged.setdefault(check.name, check) is not check:
                raise InputError(f"checks: {check.name} is declared twice; give one of them another name")
            if check.own_cause and causes.setdefault(check.cause, check.own_cause) != check.own_cause:
                raise InputError(
                    f"checks: {check.name}: there is another cause called {check.cause}; give it its own code"
                )
        place = {name: index for index, name in enumerate(self.order)}
        in_order = sorted(merged.values(), key=lambda check: (check.position, place.get(check.name, len(place))))
        by_rank = dict(sorted(causes.items(), key=lambda item: item[1].rank))
        return Registry({check.name: check for check in in_order}, by_rank, self.order)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures that are compared, by name."""
        return {figure.name: figure for check in self.checks.values() for figure in check.figures}

    @property
    def tools(self) -> list[Tool]:
        return [tool for check in self.checks.values() for tool in check.tools]

    def named(self, pattern: str) -> list[Check]:
        """A site's [skip] names a check, a phase, or checks by a pattern."""
        return [check for check in self.checks.values() if names_check(pattern, check.name)]

    def refuse_if_incomplete(self, due: Iterable[Check], limits: Collection[str], runbooks: Collection[str]) -> None:
        """Refuses a check that lacks its cause, limit or runbook, which would otherwise show only on a bad GPU."""
        steps: dict[str, Tool] = {}
        for check in due:
            for tool in check.tools:
                if steps.setdefault(tool.step_in(check.phase), tool) != tool:
                    raise InputError(f"{check.name}: two tools are called {tool.key}; give each its own `step`")
            if taken := [name for name, own in check.limits.items() if own and name in limits]:
                raise InputError(f"{check.name}: the criteria have a limit called {taken[0]}; rename the check")
            if (cause := self.causes.get(check.cause)) is None:
                raise InputError(f"{check.name}: unknown cause {check.cause!r}; {suggest(check.cause, self.causes)}")
            if lacking := [name for name, own in check.limits.items() if own is None and name not in limits]:
                raise InputError(
                    f"{check.name}: the criteria have no limit {lacking[0]!r}; {suggest(lacking[0], limits)}"
                )
            runbook = cause.runbook or check.cause
            if not cause.steps and OPTICS not in (cause.action, runbook) and runbook not in runbooks:
                raise InputError(
                    f"{check.name}: there is no runbook {runbook!r}; give its cause `steps` or a `runbook`"
                )
