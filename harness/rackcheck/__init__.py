"""Accepts or rejects NVL72 racks. The Python API is that of `rackcheck.api`, which docs/api.md describes."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from rackcheck.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """The API is imported when it is first used, so that the command starts quickly."""
        if name == "__all__" or (not name.startswith("_") and find_spec(f"{__name__}.{name}") is None):
            api = import_module("rackcheck.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'rackcheck' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*import_module("rackcheck.api").__all__, "__version__"]
