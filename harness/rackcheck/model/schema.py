"""What the tables of site and criteria files have in common."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from rackcheck.model import hosts
from rackcheck.model.errors import suggest


class Table(BaseModel):
    """A TOML table. Keys are read without regard to case, and an unknown one is refused."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        lowered = {key.lower(): value for key, value in table.items()}
        if len(lowered) < len(table):
            raise ValueError("a key is given twice, in different letter case; keep one")
        for key in table:
            if key.lower() not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(key, cls.model_fields)}")
        return lowered


def _name(text: str) -> str:
    if not hosts.NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a name; use letters, digits, '.', '_' and '-'")
    return text


def _host_range(text: str) -> str:
    hosts.expand(text)
    return text


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Name = Annotated[str, AfterValidator(_name)]
HostRange = Annotated[str, BeforeValidator(_joined), AfterValidator(_host_range)]
