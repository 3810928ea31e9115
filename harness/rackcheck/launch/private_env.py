"""Carries the variables that may be secrets to the test programs, on no command line and into no stored output.

They travel as the text of one `export` statement: in srun's environment, or on the input of SSH or kubectl.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rackcheck.model.site import Site
from rackcheck.model.step import Output, Step

CARRIER = "RACKCHECK_PRIVATE_ENV"
"""A container's own variables beat the job's, so they pass under this name and get their own inside the container."""
_UNPACK = f'eval "${CARRIER}"; unset {CARRIER}; exec "$@"'
_SHORTEST_SECRET = 8
"""Hiding a shorter value would garble figures and names that merely hold the same characters."""


@dataclass(frozen=True)
class PrivateEnv:
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: frozenset[str] = frozenset()
    """The names of those whose values are taken out of what the programs print."""

    @property
    def statement(self) -> str | None:
        if not self.values:
            return None
        assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in self.values.items())
        return f"export {assignments}"

    def hidden_in(self, output: Output) -> Output:
        for name in self.secrets:
            if len(value := self.values[name]) >= _SHORTEST_SECRET:
                stdout, stderr = (text.replace(value, f"(${name})") for text in (output.stdout, output.stderr))
                output = replace(output, stdout=stdout, stderr=stderr)
        return output


def unpacking(argv: Sequence[str]) -> list[str]:
    """Runs a command with the variables that the carrier holds."""
    return ["sh", "-c", _UNPACK, "rackcheck-env", *argv]


def is_for(step: Step, site: Site) -> bool:
    return step.runs_a_test_program and bool(site.pass_env or site.private_env)
