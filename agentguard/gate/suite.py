"""A suite file's sections. docs/reference/suite.md says what each key means."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from packaging.requirements import Requirement
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from agentguard.gate.cases import Case, ImportPath, Money, Seconds, Section, Share, Snapshot
from agentguard.testing.chaos import Chaos
from agentguard.testing.trajectory import Text, Word, Words, listed

MAX_CONCURRENCY = 2_000

Count = Annotated[int, Field(gt=0, le=10_000_000)]
Concurrency = Annotated[int, Field(gt=0, le=MAX_CONCURRENCY)]
FaultOutcome = Literal["recovered", "degraded", "refused", "crashed", "hung", "wrong"]


class ReplyPaths(Section):
    """Where each part is in a service's JSON, as keys and indices with dots between."""

    content: str = "content"
    status: str = "status"
    references: str = "references"
    tool_calls: str = "tool_calls"
    input_tokens: str = "usage.input_tokens"
    output_tokens: str = "usage.output_tokens"
    model: str = "model"


class Service(Section):
    url: Word
    health: Word | None = None
    headers: dict[str, Text] = {}
    token: Text | None = None
    format: Literal["agentguard", "openai"] = "agentguard"
    model: Text | None = None
    request: dict[str, Any] | None = None
    reply: ReplyPaths = ReplyPaths()


class Similarity(Section):
    function: ImportPath
    pass_at: float = 0.8
    review_at: float = 0.6

    @model_validator(mode="after")
    def _band(self) -> Self:
        if self.review_at > self.pass_at:
            raise ValueError("review_at must not be above pass_at")
        return self


def _switch(given: Any) -> Any:
    """``${NAME}`` is off where the variable is empty or not set."""
    if isinstance(given, str) and (variable := re.fullmatch(r"\$\{(\w+)\}", given)):
        return os.environ.get(variable[1]) or False
    return given


class Judge(Section):
    """Who judges rubrics: a Chat Completions endpoint, or a function."""

    url: Word | None = None
    model: Word | None = None
    token: Text | None = None
    headers: dict[str, Text] = {}
    request: dict[str, Any] = {}
    function: ImportPath | None = None
    timeout: Seconds = 60
    recording: Word | None = None
    offline: Annotated[bool, BeforeValidator(_switch)] = False

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_function(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        return {"url" if re.match(r"https?://|\$\{", given) else "function": given}

    @model_validator(mode="after")
    def _is_one_judge(self) -> Self:
        if self.function is None and not (self.url and self.model):
            raise ValueError("a judge needs url and model, or function")
        if self.function and (self.url or self.model or self.token or self.headers or self.request):
            raise ValueError("a judge's function takes no url, model, token, headers or request")
        if taken := sorted(self.request.keys() & {"model", "messages", "stream"}):
            raise ValueError(f"a judge's request cannot set {taken[0]}")
        if self.offline and self.recording is None:
            raise ValueError("an offline judge needs a recording")
        return self


class Price(Section):
    """For a million tokens."""

    input: Money
    output: Money

    @model_validator(mode="before")
    @classmethod
    def _a_pair_is_input_and_output(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) == 2:
            return {"input": given[0], "output": given[1]}
        if not isinstance(given, dict):
            raise ValueError("write a price as [input, output], for a million tokens")
        return given


class Drift(Section):
    repeats: Count = 20
    min_pass_rate: Share = 0.95
    max_format_drift: Share = 1
    max_changed: Share = 0
    concurrency: Concurrency = 1
    cases: Words = []
    baseline: Word | None = None
    ignore_arguments: Words = []


class Soak(Section):
    concurrency: Concurrency = 5
    requests: Count = 300
    duration: Seconds | None = None
    max_memory_growth_mb: Annotated[float, Field(ge=0)] = 100
    max_connection_growth: NonNegativeInt = 25
    max_token_growth: Seconds = 1.5


class Load(Section):
    concurrency: Annotated[list[Concurrency], BeforeValidator(listed), Field(min_length=1)] = [2, 5]
    requests: Count = 50
    duration: Seconds | None = None
    max_error_rate: Share = 0.01
    max_p99_ms: Seconds | None = None
    cases: Words = []
    soak: Soak | None = None


class Scenario(Chaos):
    name: Word | None = None
    case: Word | None = None
    expected: Annotated[list[FaultOutcome], BeforeValidator(listed)] = []
    repeats: Count = 1
    timeout: Seconds | None = None

    @property
    def fault(self) -> Chaos:
        return Chaos(**{name: getattr(self, name) for name in Chaos.model_fields})


class LongSession(Section):
    turns: Annotated[int, Field(ge=2, le=10_000)] = 80
    max_growth: Seconds = 3
    max_tokens_per_task: Count | None = None
    messages: Words = []
    timeout: Seconds = 30


def _requirement(text: str) -> str:
    Requirement(text)
    return text


def _as_requirements(given: Any) -> Any:
    if not isinstance(given, dict):
        return listed(given)
    return [f"{name}{'==' * str(v)[:1].isdigit()}{v or ''}" for name, v in given.items()]


class Suite(Section):
    target: ImportPath | None = None
    service: Service | None = Field(default=None, alias="<service>")
    """``target``, when that is a mapping."""
    name: Text = ""
    description: Text = ""
    env: Words = []
    dependencies: Words = []
    packages: Annotated[
        list[Annotated[str, AfterValidator(_requirement)]], BeforeValidator(_as_requirements)
    ] = []
    probes: Annotated[list[ImportPath], BeforeValidator(listed)] = []
    seed: int = 0
    test_mode: bool = True
    similarity: Similarity | None = None
    judge: Judge | None = None
    prices: dict[str, Price] = {}
    grounding: Literal["note", "fail"] = "note"
    reference_exists: ImportPath | None = None
    snapshot: Snapshot | None = None
    cases: list[Case] = []
    drift: Drift = Drift()
    load: Load = Load()
    chaos: list[Scenario] | None = None
    long_session: LongSession = LongSession()

    def problems(self) -> Iterator[tuple[int, str]]:
        """Each case that needs what the suite lacks, by its index. Ask once ``cases`` is final."""
        for index, case in enumerate(self.cases):
            if self.judge is None and any(each.rubric for each in case.expectations):
                yield index, "rubric needs the suite's judge"
            if case.principal and self.service and not self.service.token:
                yield index, "principal reaches a service only through TrialMiddleware's token"

    def named(self, names: list[str]) -> list[Case]:
        """Those cases, or with no names, all that are not known to fail."""
        if names:
            return [case for case in self.cases if {case.title, case.id} & {*names}]
        return [case for case in self.cases if not case.known_failure]
