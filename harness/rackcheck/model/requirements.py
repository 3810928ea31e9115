"""What a site asks of an acceptance, in a form that can be compared item by item."""

import hashlib
from dataclasses import dataclass

from rackcheck.model.wording import some_of


@dataclass(frozen=True, slots=True)
class Term:
    """A setting of the site file that decides what some checks find."""

    value: str
    checks: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ChangedRequirement:
    words: str
    checks: tuple[str, ...] = ()
    """Those that must run again. A changed limit has none, since the stored evidence can be judged by it."""


@dataclass(frozen=True)
class Requirements:
    criteria: dict[str, str]
    """Each limit, and each figure of the hardware and the method, by its key."""
    terms: dict[str, Term]
    """By the key in the site file."""
    rack_terms: dict[str, dict[str, Term]]
    """Those that hold for one rack, by its name."""
    checks: tuple[str, ...]
    """Those that today's rackcheck would run in an acceptance of the site."""

    def criteria_changed_since(self, then: "Requirements") -> list[str]:
        """The keys that both have, with different values. A limit that rackcheck has gained since is no change."""
        return [key for key, value in self.criteria.items() if then.criteria.get(key, value) != value]

    def changed_since(self, then: "Requirements", rack: str) -> list[ChangedRequirement]:
        """What a rack that was tested under `then` has yet to show."""
        changed = []
        if keys := self.criteria_changed_since(then):
            changed.append(ChangedRequirement(f"the criteria have changed ({some_of(keys)})"))
        terms_then = then.terms | then.rack_terms.get(rack, {})
        for key, term in (self.terms | self.rack_terms.get(rack, {})).items():
            if term.checks and terms_then.get(key, term).value != term.value:
                changed.append(ChangedRequirement(f"{key} has changed", term.checks))
        if added := tuple(name for name in self.checks if name not in then.checks):
            changed.append(ChangedRequirement(f"the site now asks for {some_of(added)}", added))
        return changed

    def terms_digest(self, check: str) -> str:
        """A digest of the terms that decide one check."""
        values = [(key, term.value) for key, term in sorted(self.terms.items()) if check in term.checks]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
