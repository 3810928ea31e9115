"""Replaces what tells whose site it is. An original always gets the same stand-in, so the evidence still agrees."""

import ipaddress
import random
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from rackcheck.model import hosts
from rackcheck.model.errors import InputError

_SERIALS = re.compile(
    r"""(?i)(?:serial[\w -]{0,20}"?\s*[:>=]|\bserial|\bS/?N"?\s*[:=])\s*"?((?=[\w.-]*\d)[A-Za-z0-9][\w-]{5,63})"""
)
_GUIDS = re.compile(r"""(?i)(?:guid[=: ]+0x|"[SH]-|\]\()([0-9a-f]{10,16})\b""")
_SWITCH_NAMES = re.compile(r"""# *"(?:MF0;)?([A-Za-z][\w.-]*)(?=[:"]| (?:mlx5|HCA|ib))""")
_USERS = re.compile(r"""\b(?:user|acct|USER|UserName)[=:] ?"?([a-z_][\w.-]+)|/home/([\w.-]+)""")
_UUID = re.compile(r"(?i)(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-z])")
_HALVED_UUID = re.compile(r"(?<=UUID )([0-9a-f]{1,16})\.([0-9a-f]{1,16})\b")
_WITH_COLONS = re.compile(
    r"(?i)(?<![\w:])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){3,7}(?![\w:.])|(?<=:)[0-9a-f]{4}(?::[0-9a-f]{4}){3,7}$", re.M
)
_IPV4 = re.compile(r"(?<![\w.])(?:(?:[1-9]\d{0,2}|0)\.){3}(?:[1-9]\d{0,2}|0)(?!\w|\.\d)")
_PATH = re.compile(r"""(?<![\w.)\]}*$/<"-])(?:(?<!\w")|(?<=[\s=(\[]"))~?/[\w.@+-]+(?:/[\w.@+-]+)+""")
_QUOTED_PATH = re.compile(r"""(?<=[\s=(\[:,]")/[\w.@+-]+(?:/[\w.@+-]+)+""")
_EVERY_HOSTS_PATHS = re.compile(r"/(?:sys|proc|dev|redfish|s?bin|usr/s?bin|etc/nvidia-imex|class|bus)/")
_WORD = re.compile(r"(?<![\w.-])(?:(?=[\d.-]*[A-Za-z_])(?:[\w.-]|\[[\d,-]+\])+|\d{6,})")
_NOBODY = ("root", "admin")
_SAME_EVERYWHERE = ("0000", "fe80", "ffff")
_NO_HOST = ("0.0.0.0", "127.0.0.1")


class StandIns:
    """Nothing is kept from which the originals could be worked out."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._secrets: set[str] = set()
        self._guids: set[int] = set()
        self._counts: dict[str, dict[str, int]] = {}
        self._random = random.SystemRandom()
        groups = [f"{number:04x}" for number in range(2**16)]
        moved = [group for group in groups if group not in _SAME_EVERYWHERE]
        self._groups = dict(zip(moved, self._random.sample(moved, len(moved)), strict=True))
        self.kept: set[str] = set()
        """The names that are left as they are."""

    def name(self, original: str, stand_in: str) -> None:
        """The first stand-in that a name is given holds."""
        if len(original) < 2 or not re.search("[A-Za-z]", original):
            self.kept |= set() if _IPV4.fullmatch(original) else {original}
        elif original.lower() not in _NOBODY:
            self._names.setdefault(original.lower(), stand_in)

    def names(self, kind: str, originals: Iterable[str | None]) -> None:
        for original in sorted(set(filter(None, originals))):
            self.name(original, f"{kind}{self._number(kind, original.lower()):03}")

    def host(self, original: str, stand_in: str) -> None:
        short, _, domain = original.partition(".")
        if _IPV4.fullmatch(original):
            return
        self.name(short, stand_in)
        if domain:
            self.name(domain, f"domain{self._number('domain', domain)}.example")

    def serials(self, originals: Iterable[str]) -> None:
        """A stand-in has digits where the original has, since a parser may expect them."""
        for original in (each for each in originals if len(each) > 5 and each.strip("0")):
            digits, letters = "123456789", "ABCDEFGHJKLMNPRSTUVWXYZ"
            drawn = (self._random.choice(digits if each.isdigit() else letters) for each in original)
            self._names.setdefault(original.lower(), "".join(drawn))

    def secrets(self, texts: Iterable[str]) -> None:
        self._secrets.update(text for text in texts if len(text) > 3)

    def learn(self, output: str) -> None:
        """Finds the serials, GUIDs, switches and users that only a tool's output names."""
        self.serials(_SERIALS.findall(output))
        self._guids.update(int(guid, 16) for guid in _GUIDS.findall(output))
        self.names("user", (named or home for named, home in _USERS.findall(output)))
        if "switchguid=" in output:
            for found in sorted(set(_SWITCH_NAMES.findall(output))):
                self.host(found, f"node{self._number('node', found):04}")

    @property
    def plain_words(self) -> list[str]:
        """The names that a tool might also print as one of its own words."""
        return [name for name in self._names if name.isalpha()]

    def ready(self, keeping: Iterable[str] = ()) -> None:
        """Call it when every name is known, and before anything is replaced."""
        names = {name: stand_in for name, stand_in in self._names.items() if name not in set(keeping)}
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        pattern = re.compile(rf"(?<![A-Za-z0-9])(?:{longest_first})(?![A-Za-z0-9])", re.I)

        @cache
        def word(text: str) -> str:
            if "[" in text:
                with suppress(InputError):
                    listed = hosts.expand(text)
                    if (replaced := tuple(map(word, listed))) != listed and hosts.short(listed[0]) in names:
                        return hosts.fold(replaced)
            if re.fullmatch(r"(?:0x|[SH]-)?[0-9a-f]{10,16}", text):
                lead, digits = ("", text) if text[1] not in "x-" else (text[:2], text[2:])
                if int(digits, 16) in self._guids:
                    return lead + self._hex(digits.zfill(16)).lstrip("0").zfill(len(digits))
            return pattern.sub(lambda found: names[found[0].lower()], text)

        self._word = word

    def text(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "REMOVED")
        text = _QUOTED_PATH.sub(self._path, _PATH.sub(self._path, text))
        text = _UUID.sub(lambda found: self._hex(found[0]), text)
        text = _HALVED_UUID.sub(lambda found: ".".join(self._hex(half.zfill(16)) for half in found.groups()), text)
        text = _WORD.sub(lambda found: self._word(found[0]), text)
        text = re.sub(r"(?<![\w.])[\d.]+\[[\d,-]+\][\d.]*", self._addresses, _WITH_COLONS.sub(self._with_colons, text))
        return _IPV4.sub(self._ipv4, text)

    def data(self, value: Any) -> Any:
        """The same for what JSON or TOML holds. A key is replaced only where it is more than a plain word."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            return {key if key.isalpha() else self.text(key): self.data(own) for key, own in value.items()}
        return [self.data(each) for each in value] if isinstance(value, list) else value

    def _number(self, kind: str, original: str) -> int:
        counted = self._counts.setdefault(kind, {})
        return counted.setdefault(original, len(counted) + 1)

    def _hex(self, text: str) -> str:
        """Four digits at a time, so that a GUID is the same however it is grouped."""
        return re.sub(r"(?i)[0-9a-f]{4}", lambda found: self._groups.get(found[0].lower(), found[0]), text)

    def _with_colons(self, found: re.Match[str]) -> str:
        groups = found[0].split(":")
        if {len(group) for group in groups} == {4}:
            return self._hex(found[0])
        if {len(group) for group in groups} == {2} and len(groups) == 6:
            return ":".join(re.findall("..", self._hex("".join(groups))))
        with suppress(ValueError):
            return str(ipaddress.IPv6Address(self._hex(ipaddress.IPv6Address(found[0]).exploded)))
        return found[0]

    def _addresses(self, found: re.Match[str]) -> str:
        """A range of addresses is written out, so that each is replaced as it is anywhere else."""
        with suppress(InputError):
            if all(map(_IPV4.fullmatch, listed := hosts.expand(found[0]))):
                return ",".join(listed)
        return found[0]

    def _ipv4(self, found: re.Match[str]) -> str:
        if found[0] in _NO_HOST:
            return found[0]
        return str(ipaddress.IPv4Address("198.18.0.0") + self._number("address", found[0]))

    def _path(self, found: re.Match[str]) -> str:
        """The last name is kept, since it tells which program it is."""
        if _EVERY_HOSTS_PATHS.match(found[0]) or re.fullmatch(r"/path\d+/[^/]+", found[0]):
            return found[0]
        folder, _, name = found[0].rpartition("/")
        return f"/path{self._number('path', folder)}/{name}"
