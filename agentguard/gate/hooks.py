"""``Hooks``: the suite's own functions, called for one run of one case."""

import math
from dataclasses import dataclass
from typing import Any

from agentguard.gate.cases import Case, Snapshot
from agentguard.gate.importing import with_place
from agentguard.gate.results import Attempt
from agentguard.gate.snapshots import differences
from agentguard.gate.suite import Similarity
from agentguard.gate.users_code import Late, UsersCode
from agentguard.testing.trajectory import Failure, Trajectory
from agentguard.values.rendering import jsonable

_FAILED: Any = object()


@dataclass
class Hooks:
    """One that raises, or takes too long, fails the attempt."""

    code: UsersCode
    case: Case
    attempt: Attempt

    async def set_up(self) -> bool:
        return await self._call("setup", self.case.setup) is not _FAILED

    async def tear_down(self) -> None:
        await self._call("teardown", self.case.teardown)

    async def take(self, snapshot: Snapshot | None) -> Any:
        state = await self._call("snapshot", snapshot.take if snapshot else None)
        return state if state is _FAILED else jsonable(state)

    async def judge_leftovers(self, snapshot: Snapshot | None, before: Any) -> None:
        if snapshot is None or before is _FAILED or (after := await self.take(snapshot)) is _FAILED:
            return
        if left := [*differences(before, after, snapshot.tolerance)]:
            message = f"side effects were left behind: {'; '.join(left[:5])}"
            self.attempt.failures.append(Failure("snapshot", message))

    async def judge_state(self) -> None:
        verdict = await self._call("assert_state", path := self.case.assert_state)
        if verdict is not _FAILED and (complaint := complaint_in(verdict)):
            self.attempt.failures.append(Failure("assert_state", f"{path}: {complaint}"))

    async def wrong_answer(self, path: str, answer: str, trajectory: Trajectory) -> list[Failure]:
        own = trajectory.model_copy(deep=True)  # the report must not show what a hook did to it
        verdict = await self._call("assert_answer", path, answer, own)
        if verdict is _FAILED:
            return []
        # (False, "why"), a set of missing words and a score of 0.1 would all be true.
        is_boolean = type(verdict).__name__ in ("bool", "bool_")  # NumPy's too
        if not (is_boolean or isinstance(verdict, str | None)):
            verdict = f"it returned {verdict!r:.80}, and not True, False, None or a message"
        if complaint := complaint_in(verdict):
            return [Failure("assert_answer", f"{path}: {complaint}")]
        return []

    async def dissimilar(self, band: Similarity, got: str, ideal: str) -> list[Failure]:
        if (score := await self._call("similarity", band.function, got, ideal)) is _FAILED:
            return []
        if isinstance(score, str) or not hasattr(score, "__float__") or math.isnan(score):
            return [Failure("similar_to", f"the similarity function returned {score!r:.60}")]
        said = f"the answer's similarity is {float(score):.2f}"
        if score < band.review_at:
            return [Failure("similar_to", f"{said}, below {band.review_at:g}")]
        if score < band.pass_at:
            self.attempt.needs_review = True
            self.attempt.notes.append(f"needs review: {said}")
        return []

    async def missing(self, exists: str, references: list[str]) -> list[Failure]:
        return [
            Failure("reference_exists", f"the answer cites {each!r:.80}, which does not exist")
            for each in references
            if not await self._call("reference_exists", exists, each)
        ]

    async def _call(self, key: str, path: str | None, *args: Any) -> Any:
        if path is None:
            return None
        seconds = self.case.timeout
        try:
            return await self.code.hook(path, seconds, *args, session_id=self.attempt.session_id)
        except Late:
            why = f"did not finish within {seconds:g} s"
        except Exception as error:
            why = f"raised {with_place(error)}"
        self.attempt.failures.append(Failure(key, f"the {key} {path} {why}"))
        return _FAILED


def complaint_in(verdict: Any) -> str | None:
    """As with a check, ``None`` or a true value passes, and text is what is wrong."""
    if isinstance(verdict, str):
        return verdict or None
    return None if verdict is None or verdict else f"it returned {verdict!r}"
