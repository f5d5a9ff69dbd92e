"""A guarded function: its options, its rules, and the way into its pipeline."""

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

from agentguard.engine.bodies import Body, kind_of
from agentguard.engine.call import CALL, Call
from agentguard.engine.check import Check, built_ins, name_of
from agentguard.engine.config import GuardConfig
from agentguard.engine.deadlines import Deadline
from agentguard.engine.findings import Finding
from agentguard.engine.flows import accepting
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import Proceed, compose
from agentguard.engine.parameters import Parameters, callers_scope
from agentguard.engine.pipeline import Hooks, Pipeline, hooks_of, run_call, run_in_own_run
from agentguard.engine.rule import Need, Rule
from agentguard.engine.run import RUN, Run
from agentguard.errors import ConfigError, UnresolvedAnnotation
from agentguard.options import callables, require_amount, require_known
from agentguard.runtime.signals import declare
from agentguard.runtime.workers import Workers
from agentguard.violation import Layer


class GuardedFunction:
    """Each layer is a subclass, which lists its ``RULES`` and says how an attempt is made."""

    layer: ClassVar[Layer]
    RULES: ClassVar[tuple[type[Rule], ...]]
    ids: ClassVar[tuple[str, ...]] = ()
    """What the pipeline itself reports in this layer."""

    wrapper: Any = None
    arguments: Any = None
    """The contract of its arguments, and next that of its result, where the layer has one."""
    returns: Any = None
    subject: str | None = None
    """The parameter that the layer is about: the request, the state or the messages."""
    effect: str | None = None
    source = "decorator"
    """Where its options were given, as ``guard.coverage()`` says it."""
    was_called = False
    turned_up: str | None = None
    """Rules whose names start with this are enforced for it, whatever the guard says."""
    ignored_paths: tuple[str, ...] = ()
    """Parts of its arguments that do not tell one call from another."""
    is_stored = False
    """Whether its calls are kept in the session's history, beyond their run."""

    def __init__(
        self,
        config: GuardConfig,
        function: Callable[..., Any],
        options: Mapping[str, Any],
        name: str | None = None,
        ignore: Collection[str] = (),
    ) -> None:
        self.config, self.function, self.options = config, function, options
        self.name = name or name_of(function)
        self.kind = kind_of(function)
        self.parameters = Parameters(function, self.name, ignore, callers_scope())
        # Methods of two classes may share a name, and must not share a breaker.
        owner = (
            getattr(function, "__qualname__", "").rpartition(".")[0].rpartition(">")[2].lstrip(".")
        )
        self.key = ":".join((self.layer, owner, self.name))
        self.workers = config.shared(Workers, self.key)
        self.pipeline: Pipeline | None = None
        self.way_through: Callable[[GuardedFunction], Any] | None = None
        """Set once a toolset or an adapter reaches the function by way of its decorator."""

    def configure(self) -> None:
        """Work out what the rules will read: the options and the contracts."""

    def attempt_by(self, body: Body, deadline: Deadline | None) -> Proceed:
        """One attempt by the function or a fallback, with its result accepted."""
        accept = self.accept.apply if self.accept.each else None
        return accepting(body, accept, streams=self.kind.is_generator, deadline=deadline)

    def prepare(self) -> None:
        """Build now, unless an annotation names a class that is defined further down."""
        try:
            self.build()
        except UnresolvedAnnotation:
            self.pipeline = None

    def build(self) -> Pipeline:
        """Once, and again whenever a policy changes the options."""
        while True:
            generation, pipeline = self.config.generation, self._build()
            if generation == self.config.generation:  # else another thread changed the policy
                return pipeline

    def _build(self) -> Pipeline:
        try:
            self.configure()
            self.rules = [rule for kind in self.RULES if (rule := kind(self)).applies]
            self.accept = Hooks(reversed(self.rules), "accept")
            self.review = Hooks(reversed(self.rules), "review")
            attempt = self._declaring(self.attempt_by(self.body(), self._deadline()))
        except ConfigError as error:
            if self.name not in str(error):
                error.args = (f"{self.name}: {error}",)
            raise
        self._others: dict[Proceed, Pipeline] = {}
        self.pipeline = Pipeline(self.rules, attempt, self.config.middleware, self._latest)
        return self.pipeline

    def pipeline_with(self, attempt: Proceed, *lacks: Need) -> Pipeline:
        """For a way in that makes its attempts itself, and ``lacks`` what some rules need."""
        if self.pipeline is None:
            self.build()
        if attempt not in (others := self._others):
            rules = [rule for rule in self.rules if rule.needs not in lacks]
            middleware = () if "present" in lacks else self.config.middleware
            latest = partial(self._latest, attempt=attempt, lacks=lacks)
            others[attempt] = Pipeline(rules, attempt, middleware, latest)
        return others[attempt]

    def _latest(
        self, call: Call, attempt: Proceed | None = None, lacks: tuple[Need, ...] = ()
    ) -> Pipeline:
        call.progress.effect = self.effect
        return self.pipeline_with(attempt, *lacks) if attempt else self.pipeline or self.build()

    def new_call(self, arguments: dict[str, Any], run: Run, is_async: bool) -> Call:
        call = Call(self.config, self.layer, self.name, arguments, run, is_async)
        call.parent, call.origin.target = CALL.get(), self
        call.progress.effect, self.was_called = self.effect, True
        return call

    def enter(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], function: Any = None
    ) -> Coroutine[Any, Any, Any]:
        """The way in for a program that calls the function itself, or has ``function`` stand in."""
        handle = (self.pipeline or self.build()).handle
        arguments, injected = self.parameters.bind(args, kwargs)
        run = self.run_for(arguments, outer := RUN.get())
        is_async, is_generator = self.kind
        call = self.new_call(arguments, run, is_async)
        call.origin.injected, call.origin.positional = injected, len(args)
        call.origin.function = function
        call.progress.streams = is_generator
        if run is outer:
            return run_call(call, handle)
        if call.parent is not None and call.parent.run.closed:
            call.parent = None  # or a task that reschedules itself would keep every earlier call
        return run_in_own_run(call, handle)

    def run_for(self, arguments: dict[str, Any], current: Run | None) -> Run:
        return current or self.config.new_run(self.config)

    def findings(self) -> list[Finding]:
        """What is wrong with how it is set up, as far as that shows before any call."""
        return []

    def checks(self, option: str) -> tuple[Check, ...]:
        """Read an option of checks, and see to what the ready-made ones among them need."""
        checks = callables(f"{self.name}: {option}", self.options.get(option))
        for check in built_ins(checks):
            self.require_arguments(check.__name__, check.arguments)
        provide_for(self.config, checks)
        return checks

    def require_arguments(self, option: str, wanted: Iterable[str]) -> None:
        if not self.parameters.star_kwargs:
            require_known(f"{option}: {self.name}", "argument", wanted, self.parameters.declared)

    def body(self) -> Body:
        return Body(self.function, self.parameters, self.workers)

    def body_of(self, other: Callable[..., Any], role: str) -> Body:
        """For a function that takes this one's place."""
        place, kind = f"the {role} {name_of(other)}", kind_of(other)
        if kind.is_async and not self.kind.is_async:
            raise ConfigError(f"{place} is async, but {self.name} is not")
        if kind.is_generator and not self.kind.is_generator:
            raise ConfigError(f"{place} is a generator, but {self.name} is not")
        return Body(other, self.parameters, None if self.kind.is_async else self.workers, place)

    def fall_back_on(self, body: Body) -> Proceed:
        attempt = self._declaring(self.attempt_by(body, None))
        return compose(hooks_of(self.rules, "around_fallback"), attempt)

    def _declaring(self, attempt: Proceed) -> Proceed:
        if not (kinds := self.config.control_flow):
            return attempt

        async def declaring(call: Call) -> Any:
            try:
                return await attempt(call)
            except Exception as error:
                declare(error, kinds)
                raise

        return declaring

    def _deadline(self) -> Deadline | None:
        if (timeout := self.options.get("timeout")) is None:
            return None
        require_amount("timeout", timeout)
        return Deadline(timeout, self.workers)


def provide_for(config: GuardConfig, checks: Iterable[Check]) -> None:
    """See to what ready-made checks need of other calls."""
    for check in built_ins(checks):
        if check.follows is not None:
            tool, same = check.follows
            is_new = tool not in config.followed
            config.followed[tool] = config.followed.get(tool, frozenset()) | {same}
            for target in config.shared(Functions).of("tool") if is_new else ():
                if target.name == tool and target.pipeline is not None:
                    target.build()
        if check.needs_answers:
            config.keeps_answers = True
        if check.cites is not None:
            config.cited.add(check.cites)
        if check.__name__ == "secrets" and config.audit is not None:
            config.audit.redact_with(check)
