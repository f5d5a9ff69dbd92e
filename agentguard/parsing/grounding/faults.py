"""Judging a value against what the model was given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from agentguard.parsing.grounding import near_misses
from agentguard.parsing.grounding.candidates import Candidate
from agentguard.parsing.grounding.given import Given
from agentguard.parsing.grounding.shapes import count_digits
from agentguard.parsing.grounding.slots import slots_in
from agentguard.values.patterns import LazyPattern

_SCHEME = LazyPattern(r"(?i)^(?:https?://)?(?:www\.)?")
_MARKS = LazyPattern(r"[^a-z0-9]")
_PREFIX_AND_NUMBER = LazyPattern(r"#?(?:[A-Za-z]{1,12}[-_]?)?0*(\d{3,})")
_COUNTRY_CODES = (1, 2, 3)


@dataclass(frozen=True, slots=True)
class Fault:
    candidate: Candidate
    problem: Literal["invented", "placeholder", "near_miss"]
    meant: str | None = None
    """The right value, for a near miss."""


def is_given(candidate: Candidate, *sources: Given) -> bool:
    """Whether one of ``sources`` has the value, harmless formatting aside."""
    text, kind = candidate.text, candidate.kind
    if kind == "link":
        return _has_link(text, sources)
    # An id may be taken from a longer name, such as a file's. Part of an address is another one.
    joiners = "_-." if kind == "email" else ""
    for source in sources:
        if source.shows(text, joiners):
            return True
    return kind in ("id", "account", "token") and _has_reformatted(text, sources)


def fault_of(candidate: Candidate, *sources: Given, sees_all: bool) -> Fault | None:
    """What is wrong with a value that was not given, if anything is.

    ``sees_all`` says that ``sources`` are all that the model had. Otherwise it may have got the
    value elsewhere, and only a placeholder or a telling near miss is a fault.
    """
    text, kind = candidate.text, candidate.kind
    if kind == "placeholder" or (kind == "link" and next(slots_in(text.replace("/", " ")), None)):
        return Fault(candidate, "placeholder")
    sees_all = sees_all and all(source.is_whole for source in sources)
    meant = near_misses.unescaped(text, sources)
    if meant is None and kind == "text":
        meant = near_misses.respaced(text, sources)
    elif meant is None:
        meant = _mistyped(candidate, sources, is_unsure=not sees_all or kind == "token")
    if meant is not None:
        return Fault(candidate, "near_miss", meant)
    if not sees_all or kind == "text":
        return None
    if kind == "token" and not _is_of_a_given_series(candidate, sources):
        return None
    return Fault(candidate, "invented")


def _shown(value: str, sources: Sequence[Given], joiners: str = "") -> bool:
    return any(source.shows(value, joiners) for source in sources)


def _has_link(link: str, sources: Sequence[Given]) -> bool:
    bare = _SCHEME.sub("", link).partition("#")[0].rstrip("/")
    if _shown(bare, sources, "_-"):
        return True
    forms = {unquote(bare), bare.replace("&", "&amp;")} - {bare}
    if any(_shown(form, sources, "_-") for form in forms):
        return True
    # A given address with a given id at its end, as a prompt may tell the model to build it.
    cut = max(bare.rfind("/"), bare.rfind("=")) + 1
    base, last = bare[:cut], bare[cut:]
    return (
        count_digits(last) > 1
        and _shown(last, sources)
        and (any(_shown(base + opening, sources) for opening in "{<[:$"))
    )


def _has_reformatted(text: str, sources: Sequence[Given]) -> bool:
    if text[0] in "#+" and _shown(text[1:], sources):
        return True
    # "Order 1042" written as ORD-1042 or 001042, which a tool's format may call for.
    if (parts := _PREFIX_AND_NUMBER.fullmatch(text)) and _shown(parts[1], sources, "_-."):
        return True
    compact = _MARKS.sub("", text.lower())
    if len(compact) < 4:
        return False
    forms = [compact]
    if text[0] == "+" and len(compact) > 9:
        forms += [zero + compact[digits:] for digits in _COUNTRY_CODES for zero in ("", "0")]
    return any(near_misses.is_regrouped(form, sources) for form in forms)


def _mistyped(candidate: Candidate, sources: Sequence[Given], *, is_unsure: bool) -> str | None:
    text, kind = candidate.text, candidate.kind
    if kind == "link":
        if is_unsure:
            return None
        value = _SCHEME.sub("", text).rstrip("/")
    else:
        value = text.lstrip("#+").replace(" ", "")
    if len(value) < 5 or not (reading := near_misses.one_slip_away(value, kind, sources)):
        return None
    meant, slip = reading
    if is_unsure and not _is_no_neighbour(value, kind, slip, sources):
        return None
    return text.replace(value, meant) if value in text else meant


def _is_no_neighbour(value: str, kind: str, slip: str, sources: Sequence[Given]) -> bool:
    """Whether the slip makes an unlikely value. The next order's number is a likely one."""
    if kind == "email":
        name = value.partition("@")[0]
        return slip != "other" and len(name) > 7 and not count_digits(name)
    if len(value) > 14 and not value[-4:].isdigit() and count_digits(value) > 4:
        return True
    return (
        slip == "length"
        and count_digits(value) > 4
        and not near_misses.count_siblings(value, sources)
    )


def _is_of_a_given_series(candidate: Candidate, sources: Sequence[Given]) -> bool:
    """As flight XY512 is, in an answer, after a search that found XY101, XY230 and XY377."""
    text = candidate.text
    return (
        not candidate.field and text[0].isupper() and near_misses.count_siblings(text, sources) > 2
    )
