"""A run as a Python caller sees it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from harness.model.finding import Verdict
from harness.model.results import Results

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Run:
    """A run folder, with its results as they were when it was opened."""

    path: Path
    results: Results = field(repr=False)
    """All of results.json."""
    messages: tuple[str, ...] = ()
    """What the command would have said beside the results, such as that a Slurm job could not be cancelled."""

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.verdict}{' (simulated)' * self.simulated}, in {self.path}>"

    @property
    def id(self) -> str:
        return self.results.run

    @property
    def verdict(self) -> Verdict:
        return self.results.verdict

    @property
    def simulated(self) -> bool:
        return self.results.simulated

    @property
    def racks(self) -> dict[str, Verdict]:
        """Each rack's own verdict."""
        return {name: rack.verdict for name, rack in self.results.racks.items()}

    def findings(self) -> "pd.DataFrame":
        """One row a judgement. Failures are listed one by one, and a domain's passes are rolled up."""
        from harness.workflows import frames

        return frames.findings(self.results)

    def punch_list(self) -> "pd.DataFrame":
        """One row a part to fix or to know of, numbered as in the report."""
        from harness.workflows import frames

        return frames.punch_list(self.results)

    def measurements(self) -> "pd.DataFrame":
        """One row a sample: bandwidths, GPUs' power and temperature, ports' BER and light, and a site's own figures."""
        from harness.workflows import frames

        return frames.measurements(self.results)

    def sweeps(self) -> "pd.DataFrame":
        """One row a message size of a collective."""
        from harness.workflows import frames

        return frames.sweeps(self.results)

    def assets(self) -> "pd.DataFrame":
        """One row a GPU, NIC or switch tray, with its serial, position and versions."""
        from harness.workflows import frames

        return frames.assets(self.results)
