"""A site's status page, and its certificate."""

from collections import defaultdict
from collections.abc import Sequence

from harness.model.signoff import NAMESPACE, Signer
from harness.model.site import FABRIC
from harness.model.site_status import SiteStatus, Stage
from harness.report import markup


def render(status: SiteStatus, signers: Sequence[Signer] = (), certificate: bool = False, page_suffix: str = "") -> str:
    by_stage = defaultdict(list)
    for rack in status.racks:
        by_stage[rack.stage].append(rack.name)
    # A signed copy lies in signoff/, one level down.
    base = ("../runs/" if signers else "runs/") if certificate else ""
    return markup.fill(
        "site.html",
        s=status,
        simulated=status.simulated,
        certificate=certificate,
        base=base,
        page_suffix=page_suffix,
        not_examined=status.not_examined,
        signers=signers,
        namespace=NAMESPACE,
        whole_fabric=FABRIC,
        by_stage={stage: by_stage[stage] for stage in reversed(Stage) if stage in by_stage},
    )
