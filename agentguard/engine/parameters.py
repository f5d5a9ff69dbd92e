"""A function's parameters: from a call to a dict of arguments, and back."""

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from agentguard.errors import ConfigError, UnresolvedAnnotation
from agentguard.options import require_known

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

# What agent frameworks hand to a tool. A name that an application could well use for a type of
# its own counts only when it comes from a framework's package.
_INJECTED_NAMES = {
    *("ToolRuntime", "RunContext", "RunContextWrapper", "ToolContext", "RunnableConfig"),
    *("InjectedToolArg", "InjectedState", "InjectedStore", "InjectedToolCallId"),
    *("CancellationToken", "CallbackManagerForToolRun", "AsyncCallbackManagerForToolRun"),
}
_INJECTED_BY_PACKAGE = {"Context", "ConversationContext", "Runtime", "Inject", "Depends", "Resolve"}
_FRAMEWORKS = {"mcp", "fastmcp", "ag2", "fast_depends", "langgraph"}


class Parameters:
    """Splits a call's values into the arguments that the guard sees and the injected ones."""

    def __init__(
        self,
        function: Callable[..., Any],
        place: str,
        ignore: Collection[str] = (),
        scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.place = place
        self.signature = _signature(function, place)
        self._globals = _globals_of(function)
        self._scope = _referenced(self.signature, scope or {})
        everything = self.signature.parameters
        require_known(place, "parameter", ignore, everything)

        self._by_position = tuple(n for n, p in everything.items() if p.kind in _BY_POSITION)
        self._position_only = sum(p.kind is p.POSITIONAL_ONLY for p in everything.values())
        self.star_args = self._of_kind(Parameter.VAR_POSITIONAL)
        self.star_kwargs = self._of_kind(Parameter.VAR_KEYWORD)
        plain = getattr(function, "__func__", function)
        self.all_by_keyword = (
            inspect.isfunction(plain)
            and not vars(plain).keys() & {"__wrapped__", "__signature__"}
            and not (self._position_only or self.star_args)
        )
        # A partial's keywords are the program's choice, and not the model's to override.
        self.injected = frozenset(
            function.keywords if isinstance(function, functools.partial) else ()
        )
        self.ignore_if_present(
            {*ignore}
            | {name for name in self._by_position[:1] if name in ("self", "cls")}
            | {name for name in everything if self._is_injected(name)}
        )

    def ignore_if_present(self, names: Collection[str]) -> None:
        self.injected |= self.signature.parameters.keys() & names
        self.declared = {
            name: parameter
            for name, parameter in self.signature.parameters.items()
            if name not in self.injected and name != self.star_kwargs
        }
        self._plain = not (self.injected or self._position_only or self.star_args)

    def injection(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Of the ``offered`` values, those that this function wants injected."""
        for name, parameter in self.signature.parameters.items():
            required = parameter.default is Parameter.empty and name not in (
                self.star_args,
                self.star_kwargs,
            )
            if name in self.injected and required and name not in offered:
                raise ConfigError(
                    f"{self.place} needs {name!r}, which the model does not see. "
                    f"Pass inject={{{name!r}: ...}} to dispatch."
                )
        return {name: offered[name] for name in self.injected if name in offered}

    def annotation(self, name: str) -> Any:
        """The resolved annotation of a parameter or of ``"return"``; ``Any`` if there is none."""
        written = self._written(name)
        if written is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={name: written})
        try:
            return typing.get_type_hints(holder, self._globals, self._scope, True)[name]
        except Exception as error:
            raise UnresolvedAnnotation(
                f"{self.place}: cannot resolve the annotation of {name!r} ({error}). "
                "Import the type outside `if TYPE_CHECKING:`, or name the parameter in ignore=."
            ) from error

    def resolved_signature(self) -> inspect.Signature:
        """The signature with every annotation that can be resolved now, resolved."""
        return self.signature.replace(
            parameters=[
                parameter.replace(annotation=self._resolved_or_written(name))
                for name, parameter in self.signature.parameters.items()
            ],
            return_annotation=self._resolved_or_written("return"),
        )

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Name the values of a call. Returns the arguments, and the injected values if any."""
        arguments = kwargs
        if args:
            arguments, count, given = {}, 0, len(args)
            for name in self._by_position:  # dict(zip()) takes twice as long
                if count == given:
                    break
                arguments[name] = args[count]
                count += 1
            if self.star_args:
                arguments[self.star_args] = args[count:]
            elif count < given:
                raise TypeError(f"{self.place} takes at most {count} positional arguments")
            if kwargs:
                if twice := arguments.keys() & kwargs.keys():
                    raise TypeError(f"{self.place} got multiple values for {min(twice)!r}")
                arguments.update(kwargs)
        if not self.injected:
            return arguments, None
        arguments = arguments.copy()
        return arguments, {n: arguments.pop(n) for n in self.injected if n in arguments}

    def unbind(
        self, arguments: dict[str, Any], injected: dict[str, Any] | None, positional: int
    ) -> tuple[list[Any], dict[str, Any]]:
        """The reverse of ``bind``: what the caller passed by position goes by position again."""
        if self._plain and not positional:
            return [], arguments
        kwargs = {**arguments, **injected} if injected else arguments.copy()
        rest = kwargs.pop(self.star_args, ()) if self.star_args else ()
        args = []
        for name in self._by_position[: None if rest else max(positional, self._position_only)]:
            if name in kwargs:
                args.append(kwargs.pop(name))
            elif (default := self.signature.parameters[name].default) is not Parameter.empty:
                args.append(default)
            else:
                break
        args += rest
        return args, kwargs

    def subject(self, param: str | None) -> str | None:
        """The parameter that ``param`` names, or else the first that carries content."""
        if param is not None:
            require_known(self.place, "parameter", [param], self.declared)
            return param
        return next((name for name in self.declared if name != "session_id"), None)

    def positional_for(self, other: Callable[..., Any], place: str) -> int:
        """How many arguments to hand ``other`` by position, so that it can stand in for this."""
        names = [
            n for n in self.signature.parameters if n not in (self.star_args, self.star_kwargs)
        ]
        try:
            theirs = _signature(other, place)
        except ConfigError:
            return len(self._by_position)
        by_name = all(name in theirs.parameters for name in names)
        counts = range(self._position_only, len(self._by_position) + 1)
        for count in counts if by_name else reversed(counts):
            with suppress(TypeError):
                theirs.bind(*[None] * count, **dict.fromkeys(names[count:]))
                return count
        raise ConfigError(
            f"{place} must take the same arguments as {self.place}({', '.join(names)})"
        )

    def default(self, name: str) -> Any:
        default = self.declared[name].default
        return None if default is Parameter.empty else default

    def _of_kind(self, kind: object) -> str | None:
        return next((n for n, p in self.signature.parameters.items() if p.kind is kind), None)

    def _written(self, name: str) -> Any:
        if name == "return":
            return self.signature.return_annotation
        return self.signature.parameters[name].annotation

    def _resolved_or_written(self, name: str) -> Any:
        written = self._written(name)
        try:
            return self.annotation(name) if isinstance(written, str) else written
        except UnresolvedAnnotation:
            return written

    def _is_injected(self, name: str) -> bool:
        return _names_injected_type(self._resolved_or_written(name))


def _names_injected_type(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return not _INJECTED_NAMES.isdisjoint(re.findall(r"\w+", annotation))
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated or type(None) in inner:
        return any(_names_injected_type(part) for part in inner if not isinstance(part, str))
    subject = origin or annotation
    for cls in (subject if isinstance(subject, type) else type(subject)).__mro__:
        from_framework = cls.__module__.partition(".")[0] in _FRAMEWORKS
        if cls.__name__ in _INJECTED_NAMES or (
            from_framework and cls.__name__ in _INJECTED_BY_PACKAGE
        ):
            return True
    return False


def _signature(function: Callable[..., Any], place: str) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        return inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{place} has no signature to guard. Wrap it in a function.") from error


def _globals_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    return getattr(function, "__globals__", None) or (vars(module) if module else {})


def _referenced(signature: inspect.Signature, scope: Mapping[str, Any]) -> dict[str, Any]:
    """The local names that postponed annotations use. Keeping all would keep every local alive."""
    written = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    words = {word for annotation in written for word in re.findall(r"\w+", str(annotation))}
    return {word: scope[word] for word in words if word in scope}


def callers_scope() -> dict[str, Any]:
    """The local names where a decorator is being applied, for types defined in a function."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "agentguard":
        frame = frame.f_back
    scope: dict[str, Any] = {}
    while frame and frame.f_locals is not frame.f_globals:
        # A class body's methods would shadow types, as `def list` does `list`.
        in_class = not frame.f_code.co_flags & inspect.CO_OPTIMIZED
        local = {k: v for k, v in frame.f_locals.items() if not inspect.isroutine(v)}
        scope = {**local, **scope}
        frame = frame.f_back if in_class else None
    return scope
