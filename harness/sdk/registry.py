"""The checks and causes that a run can use, gathered from their declarations."""

import pkgutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType

from harness.model.errors import InputError, suggest
from harness.model.skips import names_check
from harness.sdk.cause import OPTICS, Cause
from harness.sdk.check import Check, Figure
from harness.sdk.tool import Tool


def checks_in(module: ModuleType) -> Iterator[Check]:
    """Every check at the top level of a module, alone or in a list; of a package, in every module under it."""
    below = pkgutil.walk_packages(module.__path__, f"{module.__name__}.") if hasattr(module, "__path__") else ()
    for each in (module, *(import_module(found.name) for found in below if not found.name.endswith(".__main__"))):
        for value in vars(each).values():
            yield from (
                own for own in (value if isinstance(value, tuple | list) else (value,)) if isinstance(own, Check)
            )


@dataclass(frozen=True)
class Registry:
    checks: Mapping[str, Check]
    """In the order in which they run."""
    causes: Mapping[str, Cause]
    """Roots first: where one cause explains another, it is the earlier."""

    def plus(self, checks: Iterable[Check], before_cause: str) -> "Registry":
        """With these checks too. Their own causes rank just before the one named."""
        merged, added = dict(self.checks), dict[str, Cause]()
        for check in checks:
            if merged.setdefault(check.name, check) is not check:
                raise InputError(f"checks: {check.name} is declared twice; give one of them another name")
            if check.own_cause and (self.causes.get(check.cause) or added.get(check.cause)) not in (
                None,
                check.own_cause,
            ):
                raise InputError(
                    f"checks: {check.name}: there is another cause called {check.cause}; give it its own code"
                )
            added |= {check.cause: check.own_cause} if check.own_cause else {}
        causes: dict[str, Cause] = {}
        for name, cause in self.causes.items():
            causes |= (added if name == before_cause else {}) | {name: cause}
        return Registry(dict(sorted(merged.items(), key=lambda item: item[1].position)), causes)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures that are compared, by name."""
        return {figure.name: figure for check in self.checks.values() for figure in check.figures}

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
