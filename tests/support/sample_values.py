"""Values that are awkward to show, copy or compare."""

from dataclasses import dataclass, field

from pydantic import AliasPath, BaseModel, Field


class Login(BaseModel):
    name: str = Field("ann", alias="user")
    key: str = Field("k", exclude=True, validation_alias=AliasPath("keys", 0))


@dataclass(frozen=True)
class Note:
    text: str
    tag: str = "t"
    late: str = field(init=False, repr=False, compare=False)


class Shown:
    def __str__(self):
        return "shown"


def nested(depth, core="x"):
    for _ in range(depth):
        core = [core]
    return core


def circular():
    (value := []).append(value)
    return value
