"""Lists the checks."""

from harness.engine.catalogue import CHECKS
from harness.model.finding import Phase
from harness.model.profile import Profile


def check_list() -> str:
    lines = ["| Check | Profiles | What must hold |", "|---|---|---|"]
    for check in sorted(CHECKS.values(), key=lambda check: list(Phase).index(check.phase)):
        profiles = (
            "all" if check.profiles == set(Profile) else ", ".join(name for name in Profile if name in check.profiles)
        )
        lines.append(f"| `{check.name}` | {profiles} | {check.about} |")
    return "\n".join(lines) + "\n"
