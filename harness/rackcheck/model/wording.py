"""Numbers and lists as messages write them."""

from collections.abc import Collection, Sequence


def amount(value: float, unit: str | None) -> str:
    """A value with its unit, such as `1,042.5 GB/s`, `3%` or `2e-12`."""
    if unit == "BER":
        return f"{value:.0e}" if value else "0"
    if 0 < abs(value) < 0.01:
        number = f"{value:.2g}"
    else:
        number = f"{value:,.2f}".rstrip("0").removesuffix(".")
    if unit == "%":
        return f"{number}%"
    return f"{number} {unit}" if unit else number


def counted(count: int, noun: str) -> str:
    """`1 peer` or `3 peers`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: Collection[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    first = ", ".join(list(names)[:shown])
    return f"{first} and {len(names) - shown} more" if len(names) > shown else first


def listed(names: Sequence[str]) -> str:
    """`links, training and soak`."""
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def simulated_mark(is_simulated: bool) -> str:
    """What follows a name or a verdict wherever it could be taken for that of real racks."""
    return " (SIMULATED)" if is_simulated else ""
