"""A map from Redfish URI to body, and the fields of its bodies in whatever type a BMC gives them."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from rackcheck.model.bmc import FAILED, NOT_FOUND
from rackcheck.tools.text import table

Body = dict[str, Any]

_PLACEHOLDER = re.compile(r"n/?a|none|null|unknown|not (?:available|specified)|\w*serialnumber|(?:0x)?0*", re.I)
_LISTED_IN_FULL = re.compile(r"Chassis|.*/(?:FirmwareInventory|LeakDetectors|PowerSupplies)")
_LONGEST_TEXT = 300


@dataclass(frozen=True, slots=True)
class Unread:
    """A resource that was asked for, or listed, and is not there."""

    path: str
    reason: str
    is_absent: bool
    """The BMC says that it has no such resource. Otherwise nothing is known of it."""


class Resources:
    """Bodies by their path below `/redfish/v1/`, whose form the standard fixes though the ids in it vary."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.bodies: dict[str, Body] = {}
        self.members: dict[str, list[Body]] = {}
        """Of each collection, over all its pages."""
        unread: dict[str, Unread] = {}
        for uri, body in document.items():
            if "/redfish/v1" not in uri and not (isinstance(body, dict) and FAILED in body):
                continue
            path = path_of(uri)
            if not isinstance(body, dict) or FAILED in body or "error" in body:
                code = text(table(body, "error").get("code"))
                saved = NOT_FOUND if code.endswith(".ResourceNotFound") else code or "an error stands in its place"
                reason = text(table(body).get(FAILED)) or saved
                # A page that a collection links to is never merely absent.
                unread[path] = Unread(path, reason, reason == NOT_FOUND and "?" not in uri)
            else:
                self.bodies.setdefault(path, body)
                if "Members" in body:
                    self.members.setdefault(path, []).extend(objects(body["Members"]))
        for collection in filter(_LISTED_IN_FULL.fullmatch, self.members):
            for path in self.listed(collection):
                if path not in self.bodies:
                    unread.setdefault(path, Unread(path, "it is listed, and was not saved", True))
        self.unread = tuple(unread.values())

    def at(self, pattern: str) -> Iterator[tuple[str, Body]]:
        """The path and body of each resource that fits a pattern, in which `*` stands for one id."""
        fits = re.compile(pattern.replace("*", "[^/]+")).fullmatch
        return ((path, body) for path, body in self.bodies.items() if fits(path))

    def listed(self, collection: str) -> list[str]:
        links = (member.get("@odata.id") for member in self.members.get(collection, ()))
        return list(dict.fromkeys(path_of(link) for link in links if isinstance(link, str)))


def path_of(uri: str) -> str:
    """`Chassis/CBC_0` of `/redfish/v1/Chassis/CBC_0/?$skip=50`."""
    return unquote(re.split("[?#]", uri)[0].rpartition("/redfish/v1")[2]).strip("/")


def name_of(path: str) -> str:
    """The last id of a path, fit to be part of a place."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", path.rpartition("/")[2])[:80]


def objects(value: object) -> list[Body]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    """A string or a whole number on one line, and otherwise nothing."""
    if type(value) not in (str, int):
        return ""
    return " ".join("".join(c if c.isprintable() else " " for c in str(value)[:_LONGEST_TEXT]).split())


def serial(value: object) -> str:
    """A serial number, or nothing for a placeholder such as `NA` or `CPLDSerialNumber`."""
    return "" if _PLACEHOLDER.fullmatch(own := text(value)) else own


def number(value: object) -> float | None:
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return float(value) if math.isfinite(float(value)) else None
    return None


def whole_number(value: object) -> int | None:
    return None if (own := number(value)) is None else int(own)
