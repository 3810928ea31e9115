"""Simulated site files on disk, changed between runs as a real site would be."""

import tomlkit

from rackcheck.sim.sites import simulated_site
from tests.support.cli import rackcheck
from tests.support.simulation import small_criteria, small_site
from tests.support.sshd import make_key, public_key


def write_site(folder, racks=2, faults=(), *, planned=(), per_unit=None, simulator=None, generation="gb300", **keys):
    site = tomlkit.parse(simulated_site(racks, generation, faults, name="hall-a", per_unit=per_unit)).unwrap() | keys
    site["simulator"] |= {"soak_hours": 0.2} | (simulator or {})
    return _write(folder, site, planned)


def _write(folder, site, planned):
    for rack in site["racks"]:
        rack |= {"planned": True} if rack["name"] in planned else {}
    (folder / "site.toml").write_text(tomlkit.dumps(site))
    return folder / "site.toml"


def write_small_site(folder, count=2, *faults, planned=(), **keys):
    """Racks of four trays, with criteria to match."""
    site = small_site(count, *faults, criteria="small.toml", **keys)
    (folder / "small.toml").write_text(small_criteria(site["generation"]))
    return _write(folder, site, planned)


class Signers:
    """Real keys, and the allowed-signers file that names them."""

    def __init__(self, folder):
        self.keys = {"engineer": make_key(folder / "engineer"), "customer": make_key(folder / "customer", "ecdsa")}
        self.allowed = folder / "allowed_signers"
        self.allowed.write_text("".join(f"{role}@example.com {public_key(key)}\n" for role, key in self.keys.items()))

    def sign(self, run, role="engineer", flags=("--accept-provisional",), code=0):
        return rackcheck(
            "sign", run, "--key", self.keys[role], "--as", f"{role}@example.com", "--role", role, *flags, code=code
        )

    def verify(self, run, code=0):
        return rackcheck("verify", run, "--allowed-signers", self.allowed, code=code).stdout
