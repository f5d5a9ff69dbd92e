"""A contract: the one door through which text and values become validated values."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

from jiter import from_json

from agentguard.parsing.conform import Walk
from agentguard.parsing.findings import Mismatch, Repair, masked
from agentguard.parsing.modes import MODEL, Mode
from agentguard.parsing.parts import require_whole
from agentguard.parsing.payload import Candidate, Search
from agentguard.parsing.placeholders import find_placeholders
from agentguard.parsing.records import fit_record
from agentguard.parsing.scalars import same
from agentguard.parsing.screen import compile_screen
from agentguard.parsing.shape import Shape
from agentguard.parsing.spelling import fold

MAX_CHARS = 4_000_000

Checked = tuple[Any, Sequence[Repair]]

_TOO_DEEP = "it is nested too deeply"
_MOST_CANDIDATES = 1000
_MOST_WORK = 2_000_000


def load_repairs() -> None:
    """Import now what a model's drift will need. By then, files may be out of reach."""
    for name in ("difflib", "jsonschema_rs"):
        import_module(name)


class Contract:
    """Subclasses give the shape, and validate what fits it. Failures raise ``Mismatch``."""

    tool_name: str | None = None
    """When set, a call's envelope is opened only if it names this tool."""

    screen_suffices = False
    """Whether a program's value that passes the screen is valid as it stands."""

    has_validators = False
    """Whether code of the user's own may change a value."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._screens: dict[Mode, Callable[[Any], bool]] = {}
        self._kinds = {part.kind for part in shape.everything()}
        # jiter rounds a long number to a float, which a Decimal must not go through.
        self._needs_digits = "decimal" in self._kinds

    def validate(self, value: Any, mode: Mode) -> Checked:
        raise NotImplementedError

    def json_schema(self) -> dict[str, Any]:
        raise NotImplementedError

    def read(self, text: str) -> Checked:
        """A model's text as a validated value, with the repairs that it took."""
        data, decoding = self.decode(text)
        value, repairs = self.check(data, MODEL)
        return value, [*decoding, *repairs] if decoding else repairs

    def screen(self, mode: Mode) -> Callable[[Any], bool]:
        if mode not in self._screens:
            self._screens[mode] = compile_screen(self.shape, mode)
        return self._screens[mode]

    def check(self, value: Any, mode: Mode) -> Checked:
        if (self._screens.get(mode) or self.screen(mode))(value):
            if self.screen_suffices and not mode.from_model:
                return value, ()
            return self.validate(value, mode)
        if "custom" in self._kinds:
            try:
                return self._walk_and_validate(value, mode, defer=True)
            except Mismatch:
                pass  # the user's validators could make nothing of it; see if repairs can
        return self._walk_and_validate(value, mode, defer=False)

    def reshape(self, data: Any) -> Checked:
        """A model's data with its drift repaired, not yet validated."""
        walk = self._walk(data, MODEL)
        if walk.problems:
            raise Mismatch(walk.problems)
        return walk.value, walk.repairs

    def decode(self, text: str) -> Checked:
        """The JSON data in ``text``, not yet validated."""
        if len(text) > MAX_CHARS:
            raise Mismatch.of(f"it is longer than the limit of {MAX_CHARS:,} characters")
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            raise Mismatch.of("it holds half of a Unicode character") from None
        try:
            if self._needs_digits:
                decoded = self._search(text)
            else:
                try:
                    decoded = (
                        from_json(
                            encoded,
                            allow_inf_nan=False,
                            catch_duplicate_keys=True,
                            cache_mode="keys",
                        ),
                        (),
                    )
                except ValueError:
                    decoded = self._search(text)
            if problems := find_placeholders(text, decoded[0], self.shape.kind == "record"):
                raise Mismatch(problems)
        except RecursionError:
            raise Mismatch.of(_TOO_DEEP) from None
        return decoded

    def field_of(self, path: tuple[str | int, ...]) -> str | None:
        return masked(path, self._names)

    @cached_property
    def _names(self) -> frozenset[str]:
        fields = (field for part in self.shape.everything() for field in part.fields)
        return frozenset(name for field in fields for name in (field.name, *field.keys))

    def _walk(self, value: Any, mode: Mode, *, defer: bool = False) -> Walk:
        walk = Walk(mode, fit_record, defer=defer)
        walk.tool_name = self.tool_name
        try:
            walk.value = walk.fit(value, self.shape, ())
        except RecursionError:
            raise Mismatch.of(_TOO_DEEP) from None
        return walk

    def _walk_and_validate(self, value: Any, mode: Mode, *, defer: bool) -> Checked:
        walk = self._walk(value, mode, defer=defer)
        if walk.problems:
            raise Mismatch(walk.problems)
        if walk.work > _MOST_WORK and any(part.forks > 1 for part in self.shape.everything()):
            raise Mismatch.of(f"{_TOO_DEEP} for a recursive union that has no discriminator")
        value, more = self.validate(walk.value, mode)
        return value, [*walk.repairs, *more]

    def _search(self, text: str) -> Checked:
        if not text.strip():
            if self.shape.kind == "record" and not self.shape.fields:
                return {}, ()
            raise Mismatch.of(f"it is empty, expected {self.shape.expected}")
        search = Search(text)
        takes_containers = self.shape.takes("any", "array", "map", "record")
        is_prose = not (takes_containers or text.lstrip().startswith('"'))
        if is_prose and self.shape.takes("string") and not search.has_reasoning():
            return text, ()
        candidates = search.run()
        if candidates and self.shape.takes("array"):  # where [1] could be the answer after all
            asides = (aside for aside in search.asides if isinstance(aside, list))
            fitting = [each for each in asides if not self._walk(each, MODEL).problems]
            candidates += [candidates[0]._replace(value=each) for each in fitting]
        if not candidates or not takes_containers:
            data, kinds, _ = search.bare_answer()
            if "bare_text" in kinds and takes_containers:
                raise Mismatch.of(f"it holds no JSON, expected {self.shape.expected}")
        elif len(candidates) == 1:
            data, kinds, _ = self._whole(search, candidates[0])
        else:
            data, kinds = self._only_reading(search, candidates)
        return data, [Repair(kind) for kind in sorted(kinds)]

    def _only_reading(
        self, search: Search, candidates: Sequence[Candidate]
    ) -> tuple[Any, frozenset[str]]:
        """Of several values in one reply, all that are meant as the answer must agree."""
        if len(candidates) > _MOST_CANDIDATES:
            raise Mismatch.of("it holds many JSON values; send exactly one")
        walks = [(self._walk(each.value, MODEL), each) for each in candidates]
        meant = [
            (w, each) for w, each in walks if not w.problems or self._is_an_attempt(each.value)
        ]
        (first, chosen), *others = meant or walks[:1]
        try:
            self._whole(search, chosen)
        except Mismatch:
            if not others:
                raise
            self._whole(search, others[-1][1])  # it may be quoted first, and given whole at the end
        if not all(same(first.value, other.value) for other, _ in others):
            raise Mismatch.of("it holds JSON values that differ; send exactly one")
        if others and Repair("item_for_list") in first.repairs:
            raise Mismatch.of("it holds an item more than once; send one list")
        return chosen.value, chosen.repairs | {"repeated"} if others else chosen.repairs

    def _whole(self, search: Search, candidate: Candidate) -> Candidate:
        """Raises if the candidate is only a part of some other structure."""
        if not search.stands_alone(candidate):
            require_whole(candidate.value, *search.around(candidate), self.shape, _fits)
        return candidate

    def _is_an_attempt(self, data: Any) -> bool:
        """Whether a value that does not fit was still meant to, unlike a citation or an aside."""
        if self.shape.takes("array" if isinstance(data, list) else "map"):
            return True
        names = {fold(name) for name in self._names}
        pending = [data]
        for item in pending:
            if isinstance(item, dict) and not names.isdisjoint(map(fold, item)):
                return True
            if isinstance(item, dict | list):
                pending += item.values() if isinstance(item, dict) else item
        return False


def _fits(value: Any, shape: Shape) -> bool:
    return not Contract(shape)._walk(value, MODEL).problems
