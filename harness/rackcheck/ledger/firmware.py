"""Firmware that differs between racks. A run compares versions only inside a domain."""

from collections import defaultdict
from collections.abc import Iterator

from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.parts import baseline_of
from rackcheck.model import hosts

_OF_A_GPU_OR_NIC = ("vbios", "nic_firmware")
"""Their other versions are software, which the site installs itself."""


def mixed_firmware(ledger: Ledger) -> Iterator[str]:
    """Only the site can say whether its racks may differ, which it does by listing the versions."""
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for rack in (rack for rack in ledger.site.racks if not rack.in_service):
        for part in ledger.parts_of(rack.name):
            table, due = baseline_of(part, ledger.site.versions)
            for name, version in part.versions.items():
                if not due.get(name) and (table != "versions" or name in _OF_A_GPU_OR_NIC):
                    found[f"{table}.{name}"][rack.name].add(version)
    for key, by_rack in found.items():
        # Racks that share a version differ only in some of their parts, which their own runs have judged.
        if set.intersection(*by_rack.values()):
            continue
        racks_with = defaultdict(list)
        for name, versions in by_rack.items():
            racks_with[" and ".join(sorted(versions))].append(name)
        said = "; ".join(f"{hosts.fold(racks)}: {versions}" for versions, racks in racks_with.items())
        yield f"the racks differ in their firmware ({said}); if that is agreed, list each under {key}"
