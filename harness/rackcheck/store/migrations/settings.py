"""Site and criteria files of format 1, which could name an edition of the criteria."""

from typing import Any, Literal

from rackcheck.model.criteria import Criteria


class CriteriaOfFormat1(Criteria):
    """It keeps its edition only because the digest that was pinned and signed covers it."""

    format: Literal[1] = 1
    edition: int = 1


def own_tables(tables: dict[str, Any]) -> dict[str, Any]:
    """The tables of a file that a user wrote. An `edition` in it is passed over, since every site gets every check."""
    return {
        key: value
        for key, value in tables.items()
        if key.lower() != "edition" and (key.lower(), value) != ("format", 1)
    }


def kind_of_frozen(tables: dict[str, Any]) -> type[Criteria]:
    """The model for the whole criteria that a run or a certificate holds."""
    return CriteriaOfFormat1 if tables.get("format") == 1 else Criteria


def with_compute_repeated(tables: dict[str, Any]) -> dict[str, Any]:
    """Whole criteria of edition 1 had no compute phase, so none of their repairs makes it due. Today's must."""
    if tables.get("format") != 1 or tables.get("edition", 1) != 1:
        return tables
    repairs = dict(tables.get("repairs", {}))
    for kind in repairs.keys() & {"firmware", "reseat", "tray"}:
        repairs[kind] = repairs[kind] | {"phases": ["compute", *repairs[kind].get("phases", ())]}
    return tables | {"repairs": repairs}
