"""The words of a repair card, which the report, the work order and the vendor's case share."""

import re
import shlex

from rackcheck.model.finding import Diagnosis, Phase, RetestCost


def retest_command(item: Diagnosis, run: str, site: str = "SITE") -> str:
    """A repair is stated only where it is work on a part, which no serial may show."""
    stated = ["--repair", f"{item.part}={item.repair}"] if item.repair not in ("", "set-up") and item.position else []
    return shlex.join(["rackcheck", "retest", *filter(None, [run]), "--site", site, *stated])


def duration(hours: float) -> str:
    return f"{round(hours, 1):g} h" if hours >= 1 else f"{max(round(hours * 60), 1)} min"


def cost_in_words(cost: RetestCost | None) -> str:
    if cost is None:
        return "Add --dry-run to see what it will cost."
    loads = ", ".join(f"{duration(cost.soak_hours)} of soak" if each is Phase.SOAK else each for each in cost.phases)
    what = f"It repeats the readings, then {loads}." if loads else "It repeats only the readings."
    if cost.rack_hours is None:
        return f"{what} Add --dry-run for the rack-hours."
    return f"{what} The rack is busy for about {duration(cost.rack_hours)}; a replaced part can add to that."


def evidence_label(path: str) -> str:
    """`all_reduce-3` of `evidence/r02/all_reduce-3.1.out.gz`. A later attempt and an error stream say so."""
    name = path.rpartition("/")[2]
    if not (parts := re.fullmatch(r"(.+)\.(\d+)\.(out|err|json)(?:\.gz)?", name)):
        return name
    step, attempt, stream = parts[1], parts[2], parts[3]
    label = step if attempt == "1" else f"{step}, attempt {attempt}"
    return f"{label} (errors)" if stream == "err" else label


def folder_of(path: str) -> str:
    return path.rpartition("/")[0] + "/"
