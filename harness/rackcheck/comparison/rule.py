"""What a figure declares about the way it is compared, and the limits that a comparison applies."""

import sys
from dataclasses import dataclass
from enum import Enum, auto

from rackcheck.model.criteria import Limit, Method

EVERY_PEER = sys.maxsize
"""As `Rule.witnesses`: one launch measures all the parts, so all are judged again."""


class Worse(Enum):
    """The way in which a fault moves the figure."""

    LOWER = auto()
    HIGHER = auto()
    EITHER = auto()


class Noise(Enum):
    """What may widen a limit."""

    LAUNCHES = auto()
    """The spread between launches. Until that has been measured, the method's assumed noise stands in."""
    MEASURED_LAUNCHES = auto()
    """The same, for a figure of which nothing can be assumed."""
    PARTS = auto()
    """The lasting spread between healthy parts, as between the GPUs of a rack."""
    NONE = auto()
    """Nothing: the limit allows for it. Several launches count by their median, which drops a hiccup."""


@dataclass(frozen=True)
class Rule:
    worse: Worse = Worse.LOWER
    noise: Noise = Noise.LAUNCHES
    witnesses: int | None = None
    """How many healthy peers are measured again beside a suspect. By default it is `method.confirming_peers`."""
    one_can_lead: bool = False
    """A single part that is clearly ahead shows the healthy level. Otherwise, among many, two must agree on it."""
    is_steady: bool = True
    """Healthy launches agree, so a single launch under the floor is a fault."""
    witnesses_can_fail: bool = True
    """Otherwise a peer that is behind only in its fresh launches warns."""
    sigmas: float | None = None
    """In place of `method.sigmas`."""


@dataclass(frozen=True)
class Limits:
    method: Method
    peers: Limit | None = None
    """None where the parts are not compared with each other."""
    baselines: Limit | None = None
