"""Telling another spelling of a name from a misspelling of it, and both from another name."""

import unicodedata
from collections.abc import Mapping
from typing import Generic, TypeVar

from agentguard.values.patterns import LazyPattern

T = TypeVar("T")

_LONGEST = 100
# Only between letters and digits: "-1" is not "1", and "A-" is not "A".
_SEPARATOR = LazyPattern(r"(?<=[^\W_])(?:[\s_\\-]+|(?<!\d)\.)(?=[^\W_])(?<!\d[\s_\\-](?=\d))")
_WORD = LazyPattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\da-zA-Z_]")


def fold(name: str) -> str:
    """The same for spellings that differ only in case, width and separators."""
    if len(name) > _LONGEST:
        return name
    return _SEPARATOR.sub("", unicodedata.normalize("NFKC", name).strip()).casefold()


class Spellings(Generic[T]):
    """Looks up things by a name that may be written differently."""

    def __init__(self, things: Mapping[str, T]) -> None:
        self._folded: dict[str, list[T]] = {}
        for name, thing in things.items():
            if thing not in (same := self._folded.setdefault(fold(name), [])):
                same.append(thing)
        self._typos: dict[str, list[T]] | None = None
        self._words = [(_words(name), thing) for name, thing in things.items()]

    def respelt(self, name: str) -> T | None:
        """The one thing that ``name`` spells, case and separators aside."""
        same = self._folded.get(fold(name), ())
        return same[0] if len(same) == 1 else None

    def mistyped(self, name: str) -> list[T]:
        """The things whose names are a slip or two of the keys away."""
        if self._typos is None:
            typos: dict[str, list[T]] = {}
            for folded, things in self._folded.items():
                for typo in _shortened(folded, 0 if len(folded) < 3 else 1 + (len(folded) > 7)):
                    typos.setdefault(typo, []).extend(things)
            self._typos = typos
        folded = fold(name)
        variants = _shortened(folded, int(3 <= len(folded) <= _LONGEST))
        variants.add(folded.removesuffix("ies") + "y")
        return [thing for typo in sorted(variants) for thing in self._typos.get(typo, ())]

    def related(self, name: str) -> list[T]:
        """The things whose names are a longer or shorter form: ``sort_by`` and ``sort``."""
        words = _words(name[:_LONGEST])
        if not words:
            return []
        return [thing for its, thing in self._words if its and (its <= words or words <= its)]


def _words(name: str) -> frozenset[str]:
    return frozenset(word.casefold().removesuffix("s") for word in _WORD.findall(name))


def _shortened(name: str, letters: int) -> set[str]:
    """``name`` with up to ``letters`` left out. Two names that share one of these are close."""
    forms = {name}
    for _ in range(letters):
        forms |= {form[:i] + form[i + 1 :] for form in forms for i in range(len(form))}
    return forms
