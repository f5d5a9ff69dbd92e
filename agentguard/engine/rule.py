"""What a rule is. A layer lists its rules in one place, and they then apply on every way in."""

from collections.abc import Coroutine
from typing import Any, ClassVar, Literal

from agentguard.engine.call import Call
from agentguard.engine.middleware import Proceed

Need = Literal["function", "present"]
"""What some ways in lack. The validation service and replay do not run the ``function``. Replay
has no ``present`` either: no store, no person to ask, and no result other than as text."""


class Rule:
    """One is made for each guarded function, from its options. Override only the hooks it needs.

    Rules nest in the order of their layer's list: ``prepare`` and ``around`` go down the list, and
    the other hooks come back up it. State for one call belongs in ``call.state``.

    ``prepare``, ``accept``, ``review`` and ``finish`` may be plain or async. For an async call
    with a large value, a plain one runs in a thread.
    """

    ids: ClassVar[tuple[str, ...]] = ()
    """What it reports, as docs/reference/rules.md lists it. ``{layer}`` is the layer's name."""
    needs: ClassVar[Need | None] = None
    applies = True
    """False if the function's options leave the rule with nothing to do."""

    def __init__(self, target: Any) -> None:
        """``target`` is the ``GuardedFunction``. A bad option is a ``ConfigError`` here."""

    def prepare(self, call: Call) -> Any:
        """Once, before anything runs. It may refuse the call, or put other arguments in place."""

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        """Around the rules below it. Below retry in the list, that is around each attempt."""
        return proceed(call)

    def around_fallback(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        """Around each fallback that runs in the function's place."""
        return proceed(call)

    async def recover(self, call: Call, error: Exception, proceed: Proceed) -> Any:
        """Only after the rules below it have failed. Gives a result after all, or raises."""
        raise error

    def accept(self, call: Call, result: Any) -> Any:
        """Gives back an attempt's result, or a stream's item. A fault here may be recovered."""
        return result

    def review(self, call: Call, value: Any) -> Any:
        """Gives back a decision's value, once it has met its contract. A fault is asked again."""
        return value

    def finish(self, call: Call, result: Any) -> Any:
        """Gives back the call's result, whether the function or the store came up with it."""
        return result

    def fail(self, call: Call, error: Exception) -> None:
        """The call has failed for good, and that is recorded already."""
