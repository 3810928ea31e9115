"""A simulated site whose programs say something else than the simulator would."""

import re
from dataclasses import replace

from rackcheck.engine.judge import judge
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.sim.sites import simulated_site
from tests.support.simulation import collect, plan_for

ALWAYS = ("preflight.nodes", "preflight.allocation")


class Edited(SimulatedLauncher):
    """Applies `edit` to each output of the steps whose id matches, on one host if `host` is given."""

    def __init__(self, plan, step, edit, host=None):
        super().__init__(plan)
        self.step, self.edit, self.host, self.changed = step, edit, host, False

    def wait(self):
        return [
            self._edited(outcome) if re.search(self.step, outcome.step.id) else outcome for outcome in super().wait()
        ]

    def _edited(self, outcome):
        outputs = {host: self.edit(own) if self.host in (None, host) else own for host, own in outcome.outputs.items()}
        self.changed |= outputs != outcome.outputs
        return replace(outcome, outputs=outputs)


def swap(pattern, replacement, count=0):
    """An edit of both streams."""

    def edit(output):
        stdout, stderr = (
            re.sub(pattern, replacement, text, count=count, flags=re.M) for text in (output.stdout, output.stderr)
        )
        return replace(output, stdout=stdout, stderr=stderr)

    return edit


def judged(checks, step, edit, host=None, racks=1, faults=(), extra="", **options):
    """Runs only `checks`, and gives what they found that is not a pass."""
    checks = (checks,) if isinstance(checks, str) else checks
    plan = plan_for(f"{extra}\n{simulated_site(racks, faults=faults)}", (*ALWAYS, *checks), **options)
    launcher = Edited(plan, step, edit, host)
    results = judge(collect(plan, launcher))
    assert launcher.changed, "the edit changed nothing"
    return [finding for finding in results.findings if finding.status != "pass"]


def scaled(factor):
    """Every bandwidth of the table, times a factor."""

    def row(found):
        cells = found[0].split()
        return " ".join(
            f"{float(cell) * factor:.2f}" if index in (6, 7, 10, 11) else cell for index, cell in enumerate(cells)
        )

    return swap(r"^ *\d+ +\d+ +float.*", row)
