"""Limits as a person reads them: in the order of the phases, with what each judged and each share also as a rate."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from rackcheck.model.criteria import Criteria, Limit
from rackcheck.model.finding import Basis, Finding, Phase
from rackcheck.model.limit_uses import USES, Side
from rackcheck.model.plan import nic_gbit_s_of
from rackcheck.model.results import Results
from rackcheck.model.site import Site
from rackcheck.model.wording import amount


@dataclass(frozen=True, slots=True)
class LimitRow:
    name: str
    fail: str | None
    warn: str | None
    weight: str | None
    basis: Basis
    source: str
    what: str
    is_setting: bool


def side_of(name: str, limit: Limit) -> Side | None:
    """None for a plugin's limit that does not say."""
    if limit.is_floor is not None:
        return Side.AT_LEAST if limit.is_floor else Side.AT_MOST
    return USES[name].side if name in USES else None


def nic_gbit_s(criteria: Criteria, site: Site | None) -> float:
    return nic_gbit_s_of(site, criteria) if site else criteria.hardware.nic_gbit_s


def limit_rows(limits: Mapping[str, Limit], criteria: Criteria, site: Site | None) -> list[LimitRow]:
    link_gbyte_s = criteria.hardware.links_per_gpu * criteria.hardware.link_gbyte_s
    rates = {"% of link rate": link_gbyte_s, "% of NIC rate": nic_gbit_s(criteria, site) / 8}
    unpublished = site is not None and not criteria.shapes[site.shape].published

    def level(name: str, limit: Limit, value: float | None) -> str | None:
        if value is None:
            return None
        absolute = f" ({value * rates[limit.unit] / 100:,.0f} GB/s)" if limit.unit in rates else ""
        side = side_of(name, limit)
        lead = "" if side in (None, Side.SETTING) else f"{side} "
        return lead + amount(value, limit.unit).replace(" %", "%") + absolute

    def basis(limit: Limit) -> Basis:
        is_guess = unpublished and limit.basis is Basis.DERIVED and limit.unit == "GB/s"
        return Basis.PROVISIONAL if is_guess else limit.basis

    order = {str(name): rank for rank, name in enumerate(Phase)}
    return [
        LimitRow(
            name,
            level(name, own, own.fail),
            level(name, own, own.warn),
            f"{own.weight:g}" if own.weight else None,
            basis(own),
            own.source,
            USES[name].what if name in USES else "Its gap behind its peers" if name.endswith(".peers") else "Its value",
            side_of(name, own) is Side.SETTING,
        )
        for name, own in sorted(limits.items(), key=lambda item: order.get(item[0].partition(".")[0], len(order)))
    ]


@dataclass(frozen=True)
class Row:
    name: str
    limit: Limit | None
    """None where a check takes its limit from the method or the hardware."""
    checks: list[str]
    applied: list[float]
    """The values that findings were judged at, lowest first, unless all are the limit's own."""
    example: Finding | None

    @property
    def side(self) -> Side | None:
        return side_of(self.name, self.limit) if self.limit else None


def criterion_of(finding: Finding) -> str:
    """The name of the row that explains its limit. A limit that is not among the criteria's goes by its check."""
    return "" if finding.limit is None or finding.basis is None else finding.criterion or finding.check


def rows(results: Results) -> list[Row]:
    judged: dict[str, list[Finding]] = defaultdict(list)
    for finding in filter(criterion_of, results.findings):
        judged[criterion_of(finding)].append(finding)

    def row(name: str) -> Row:
        limit, own = results.limits.get(name), judged[name]
        values = {finding.limit for finding in own if finding.limit is not None}
        as_written = limit is not None and values <= {limit.fail, limit.warn}
        checks = list(dict.fromkeys(finding.check for finding in own))
        return Row(name, limit, checks, [] if as_written else sorted(values), next(iter(own), None))

    return [row(name) for name in dict.fromkeys((*results.limits, *judged))]
