"""What `rackcheck criteria` prints and writes."""

import json
from pathlib import Path

from rackcheck.cli import terminal
from rackcheck.model.criteria import Criteria
from rackcheck.model.site import Site
from rackcheck.report import limits
from rackcheck.report.terminal import table
from rackcheck.store import criteria_file
from rackcheck.store.criteria_file import refuse_floors_out_of_reach
from rackcheck.store.settings import SiteFile
from rackcheck.workflows.setup import criteria as derive_criteria
from rackcheck.workflows.setup import pins


def load(source: str) -> Criteria:
    is_file = Path(source).is_file() or "." in source or "/" in source
    if not is_file:
        return criteria_file.shipped_criteria(source)
    criteria = criteria_file.load_criteria(Path(source))
    # No site says which NICs it has, so a floor is held against the fastest.
    fastest = max(each.nic_gbit_s or criteria.hardware.nic_gbit_s for each in criteria.nic_profiles.values())
    refuse_floors_out_of_reach(criteria, fastest, 1, Path(source))
    return criteria


def show(criteria: Criteria, site: Site | None) -> None:
    hardware, nic_gbit_s = criteria.hardware, limits.nic_gbit_s(criteria, site)
    memory = f"{hardware.memory_mib:,} MiB" if hardware.memory_mib else "equal memory"
    console = terminal.console()
    console.print(
        f"{criteria.generation}: {hardware.gpus_per_tray} GPUs a tray, each with {memory}, "
        f"{hardware.links_per_gpu} NVLinks at "
        f"{hardware.link_gbyte_s:g} GB/s, and {nic_gbit_s:,g} Gb/s of scale-out. Soak: "
        f"{criteria.method.soak_hours:g} h.\n"
    )
    rows = [
        [row.name + " (a setting)" * row.is_setting, row.fail, row.warn, row.weight, row.basis, row.source]
        for row in limits.limit_rows(criteria.limits, criteria, site)
    ]
    console.print(table(["Limit", "To pass", "For no warning", "Weight", "Basis", "Source"], rows))
    console.print(f"\nDigest: {criteria.digest}")


def show_differences(a: Criteria, b: Criteria, as_json: bool) -> None:
    differences = derive_criteria.differences(a, b)
    if as_json:
        print(
            json.dumps([{"key": key, "first": first, "second": second} for key, first, second in differences], indent=1)
        )
    elif differences:
        terminal.console().print(table(["Key", "First", "Second"], differences))
    else:
        print("They are the same.")


def pin(site: SiteFile) -> None:
    pinned = pins.pin(site)
    if site.pin and (changed := derive_criteria.differences(site.criteria, pinned.criteria)):
        terminal.console().print(table(["Key", "Was", "Now pinned"], changed))
    print(
        f"Pinned in {site.path}: criteria {pinned.criteria.digest[:12]}, the settings that decide a verdict, and the "
        f"node lists of {len(site.site.racks)} racks. Keep {pinned.site.pins.file} beside it."
    )
