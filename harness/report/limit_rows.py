"""Limits as a person reads them: in the order of the phases, with each share also as a rate."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.model.criteria import Criteria, Limit
from harness.model.finding import Basis, Phase
from harness.model.plan import nic_gbit_s_of
from harness.model.site import Site
from harness.model.wording import amount


@dataclass(frozen=True, slots=True)
class LimitRow:
    name: str
    fail: str | None
    warn: str | None
    weight: str | None
    basis: Basis
    source: str


def nic_gbit_s(criteria: Criteria, site: Site | None) -> float:
    return nic_gbit_s_of(site, criteria) if site else criteria.hardware.nic_gbit_s


def limit_rows(limits: Mapping[str, Limit], criteria: Criteria, site: Site | None) -> list[LimitRow]:
    link_gbyte_s = criteria.hardware.links_per_gpu * criteria.hardware.link_gbyte_s
    rates = {"% of link rate": link_gbyte_s, "% of NIC rate": nic_gbit_s(criteria, site) / 8}
    unpublished = site is not None and not criteria.shapes[site.shape].published

    def level(limit: Limit, value: float | None) -> str | None:
        if value is None:
            return None
        absolute = f" ({value * rates[limit.unit] / 100:,.0f} GB/s)" if limit.unit in rates else ""
        return amount(value, limit.unit).replace(" %", "%") + absolute

    def basis(limit: Limit) -> Basis:
        is_guess = unpublished and limit.basis is Basis.DERIVED and limit.unit == "GB/s"
        return Basis.PROVISIONAL if is_guess else limit.basis

    order = {str(name): rank for rank, name in enumerate(Phase)}
    return [
        LimitRow(
            name,
            level(own, own.fail),
            level(own, own.warn),
            f"{own.weight:g}" if own.weight else None,
            basis(own),
            own.source,
        )
        for name, own in sorted(limits.items(), key=lambda item: order.get(item[0].partition(".")[0], len(order)))
    ]
