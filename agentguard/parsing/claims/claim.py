"""What an answer says was done."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# own: "I have sent it". result: "It has been sent". state: "It was sent", "It is booked".
Voice = Literal["own", "result", "state"]


@dataclass(frozen=True, slots=True)
class Claim:
    sentence: str
    action: str
    """A kind of action, such as "send", or one of a tool's own wordings."""
    voice: Voice = "own"
    about: str = ""
    """The words around the verb, in lower case, which say what was acted on."""
    thing: str = ""
    """The part of ``about`` that is the verb's object, without what qualifies it."""
    is_wording: bool = False


class Found(NamedTuple):
    """A claim, as the reader of one language finds it in a sentence."""

    action: str
    voice: Voice
    about: str
    thing: str = ""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
