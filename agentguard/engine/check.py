"""What a check is: any function, a ready-made one, or a wrapper around either."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Check = Callable[[Any], Any]


class BuiltIn:
    """A ready-made check, which can tell a tool what it needs."""

    rule = ""

    def __init__(
        self,
        name: str,
        judge: Check,
        *,
        arguments: Iterable[str] = (),
        follows: tuple[str, tuple[str, ...]] | None = None,
        cites: re.Pattern[str] | None = None,
        needs_answers: bool = False,
        only_warns: bool = False,
        only_reads: bool = False,
    ) -> None:
        self.__name__ = name
        self.cites = cites
        """A pattern whose matches in tools' results must be remembered."""
        self.needs_answers = needs_answers
        """Whether the agent's latest answer must be kept for the next turn."""
        self.only_warns = only_warns
        self.only_reads = only_reads
        """Whether it goes through the whole value, and calls no function of the user's."""
        self.arguments = tuple(arguments)
        self.follows = follows
        """A tool whose calls must be remembered, and by which arguments."""
        self._judge = judge

    def __call__(self, value: Any) -> Any:
        return self._judge(value)


class Wrapper:
    """A check around another, under its name."""

    def __init__(self, check: Check) -> None:
        self.__wrapped__ = check
        self.__name__ = name_of(check)

    def __call__(self, value: Any) -> Any:
        return self.__wrapped__(value)

    def for_stream(self) -> Check | None:
        """The check to put one whole stream through, if any."""
        return self


class FailOpen(Wrapper):
    """A check whose crash is a warning."""


def layers_of(check: Check) -> Iterator[Check]:
    yield check
    while isinstance(check, Wrapper):
        yield (check := check.__wrapped__)


def built_ins(checks: Iterable[Check]) -> Iterator[BuiltIn]:
    return (each for check in checks for each in layers_of(check) if isinstance(each, BuiltIn))


def name_of(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # a functools.partial
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def rule_of(check: Check) -> str:
    return (isinstance(check, BuiltIn) and check.rule) or f"check.{name_of(check)}"
