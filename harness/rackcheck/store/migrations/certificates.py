"""Site certificates of format 1."""

from dataclasses import replace

from rackcheck.model.coverage import BEYOND, NotExamined, Omission
from rackcheck.model.site_status import SiteStatus


def status(stored: SiteStatus) -> SiteStatus:
    """Release 0.1.0 did not name itself, and listed only what the site left out."""
    if stored.format > 1:
        return stored
    if stored.judged_by:
        return replace(stored, format=2)
    lines = (line.partition(": ") for line in stored.not_tested)
    skipped = (NotExamined(Omission.SKIPPED, what, reason) for what, _, reason in lines)
    return replace(stored, format=2, judged_by="0.1.0", not_examined=(*skipped, *BEYOND))
