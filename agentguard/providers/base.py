"""``Provider``: one API's formats, to and from the guard's own."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from agentguard.providers.events import Event
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall

ErrorKind = Literal["transient", "quota", "overflow", "request"]
"""What an API's error means, as ``Provider.read_error`` tells the guard.

``"transient"`` may work in a moment, so it is retried. ``"quota"`` says that the account is empty,
``"overflow"`` that the prompt is too long, and ``"request"`` that the request is wrong.
"""

_Method = TypeVar("_Method", bound=Callable[..., Any])


def needs(*fields: str, package: str = "") -> Callable[[_Method], _Method]:
    """Decorate a ``read_`` method to say that it declines any value with none of these ``fields``.

    A value whose class is from ``package`` is shown to it regardless. This only saves time: the
    method may still be shown any value.
    """

    def mark(method: _Method) -> _Method:
        vars(method)["needs"] = frozenset(fields), package
        return method

    return mark


class Provider:
    """Translates one model API to and from the guard's types.

    Override what your API has, and pass an instance in ``Guard(providers=[...])``. Each ``read_``
    method is shown every API's values, and returns ``None`` for those of another. A ``write_``
    method is handed a copy of a value that it has read, and changes that copy. Where one is not
    overridden, the guard records the fault that it could not repair.
    """

    name = ""
    """What ``toolset.schemas`` takes for this API."""
    has_strict_names = False
    """Whether the API always rejects a tool name that is not 1 to 64 of ``[a-zA-Z0-9_-]``."""

    def read_reply(self, response: Any) -> Reply | None:
        """Read a whole response."""
        return None

    def write_reply(self, response: Any, reply: Reply) -> None:
        """Make ``response`` hold the text and calls of ``reply``. Any new calls come last."""
        raise NotImplementedError

    def read_event(self, item: Any) -> Event | None:
        """Read one item of a stream."""
        return None

    def write_text(self, item: Any, text: str) -> None:
        """Put ``text`` in place of what an event adds to the reply's text."""
        raise NotImplementedError

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        """The end of a stream that had no calls, made to bring ``calls``.

        ``items`` run from an event with text to the stream's last, and one of them has the finish.
        """
        raise NotImplementedError

    def read_message(self, message: Any) -> Message | None:
        """Read one item of a conversation's history."""
        return None

    def text_message(self, role: str, text: str, like: Any) -> Any:
        """A new ``user``, ``assistant`` or ``system`` message, in the format of ``like``."""
        return {"role": role, "content": text}

    def write_call_ids(self, message: Any, ids: Sequence[str]) -> None:
        """Give the calls in a message of a history these ids, in order."""
        raise NotImplementedError

    def write_results(self, messages: list[Any], results: Sequence[CallResult]) -> list[Any]:
        """The messages with a reply's results, made to hold ``results`` and all else they held.

        A result with no ``native`` is new, and ``messages`` may be empty.
        """
        raise NotImplementedError

    def read_error(self, error: BaseException) -> ErrorKind | None:
        """Classify an error that its HTTP status and the common error codes do not explain."""
        return None

    def describe_tools(self, tools: Sequence[tuple[str, str, dict[str, Any]]]) -> list[Any]:
        """A request's tools, from each one's name, description and JSON Schema."""
        raise NotImplementedError

    def read_tools(self, definition: Any) -> dict[str, Any] | None:
        """The JSON Schema of each tool in one item of a request's tools, by name."""
        return None
