"""A program that checks run. Preflight, the site file's [tools] keys and the gates all follow from these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.model.finding import Phase
from harness.model.site import Site


@dataclass(frozen=True)
class Tool:
    key: str
    """Its key under [tools] in the site file."""
    default: str = ""
    """Its path, where the site gives none. By default it is the key."""
    arguments: Sequence[str] = ()
    parse: Callable[[str], Any] = str
    """From its standard output to a value. It raises ValueError for output that it cannot read."""
    simulate: Callable[[str], str] | None = None
    """Its output on a simulated tray of this name."""
    seconds: int = 600
    """Its time limit."""
    in_container: bool = False
    """It runs in a step, and in the site's container if there is one."""
    tasks_per_tray: int | None = None
    """For an MPI job. By default there is one task for each GPU."""
    replaced_by: Callable[[Site], str | None] = lambda site: None
    """Another program that a site may run in its place."""
    with_stderr: bool = False
    """`parse` is given standard error too, after standard output."""
    step: str = ""
    """The name of its steps, where one program is run in two ways. By default it is the key."""
    simulated_faults: Mapping[str, Callable[[str], str]] = field(default_factory=dict, hash=False)
    """By the name that `simulator.faults` gives it: its output on a simulated tray that has that fault."""

    def step_in(self, phase: Phase) -> str:
        """Its step's name. The dot keeps it apart from the steps of the checks that name their own."""
        return f"{phase}.{(self.step or self.key).removeprefix(f'{phase}.')}"

    def program(self, site: Site) -> str:
        return self.replaced_by(site) or site.tools.path_of(self.key) or self.default or self.key

    def argv(self, site: Site) -> tuple[str, ...]:
        return (self.program(site), *self.arguments)
