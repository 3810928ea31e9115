"""How long one rack's 27 BMCs take to read, over real HTTPS on loopback, when each GET takes 0.2 s.

    python -m benchmarks.bmc TRAY.json SWITCH.json

The files are maps from URI to body, of a real compute tray and switch tray. The servers share this process.
"""

import argparse
import json
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path
from threading import Event

import tomlkit

from rackcheck.checks.bmc.readings import INVENTORY, STATE, WATCH
from rackcheck.launch.redfish.client import BmcClient
from rackcheck.model.site import BMC_PASSWORD_VARIABLE
from rackcheck.model.step import Command, Step, StepKind
from rackcheck.tools import redfish
from tests.support.redfish_server import PASSWORD, Bmcs
from tests.support.simulation import plan_for

RACK = {"name": "r01", "nodes": "t[1-18]", "bmcs": "127.0.0.[1-18]", "switches": "sw[1-9]"}
RACK["switch_bmcs"] = "127.0.0.[19-27]"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tray", type=Path)
    parser.add_argument("switch", type=Path)
    parser.add_argument("--get-seconds", type=float, default=0.2)
    arguments = parser.parse_args()
    tray, switch = (json.loads(path.read_text()) for path in (arguments.tray, arguments.switch))
    os.environ[BMC_PASSWORD_VARIABLE] = PASSWORD
    with tempfile.TemporaryDirectory() as scratch, closing(Bmcs(Path(scratch))) as servers:
        for number in range(1, 28):
            servers.serve(f"127.0.0.{number}", tray if number <= 18 else switch).get_seconds = arguments.get_seconds
        site = {"name": "bench", "generation": "gb300", "bmc": {"port": servers.port}, "racks": [RACK]}
        plan = plan_for(tomlkit.dumps(site))
        client = BmcClient(plan.site, Path(scratch, "known_bmcs"))
        for probe in (STATE, INVENTORY, WATCH):
            for server in servers.values():
                server.requests.clear()
            step = Step(probe.name, "", StepKind.BMCS, tuple(plan.site.bmc_of), Command(probe.argv(plan), 120))
            started = time.monotonic()
            outputs = client.read(step, Event())
            seconds = time.monotonic() - started
            readings = [redfish.parse(output.stdout) for output in outputs.values()]
            whole = sum(not each.problems and all(gap.is_absent for gap in each.unread) for each in readings)
            gets = max(len(server.statuses("GET")) for server in servers.values())
            print(f"{probe.name}: {seconds:.1f} s, {whole} of 27 read whole, up to {gets} GETs each")


if __name__ == "__main__":
    main()
