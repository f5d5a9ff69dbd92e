"""A case of a suite, in any of the shapes that teams write it in."""

import re
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    model_validator,
)

from agentguard.errors import ConfigError
from agentguard.parsing.schema_contract import SchemaContract
from agentguard.testing.playback import Recorded
from agentguard.testing.trajectory import Arguments, PathRules, Text, Who, Word, Words, listed
from agentguard.text import is_blank

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _import_path(text: str) -> str:
    if not re.fullmatch(r".+:[^\W\d][\w.]*", text):
        raise ValueError("write it as module:name")
    return text


ImportPath = Annotated[str, AfterValidator(_import_path)]


def _visible(text: str) -> str:
    if is_blank(text):
        raise ValueError("it is blank")
    return text


def _regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return text


Phrases = Annotated[list[Annotated[Word, AfterValidator(_visible)]], BeforeValidator(listed)]
Patterns = Annotated[
    list[Annotated[Word, AfterValidator(_regular_expression)]], BeforeValidator(listed)
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_are_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}


class Message(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | None

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_users(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"role": "user", "content": given}


class ExpectedCall(Section):
    tool: Word
    params: Arguments = {}


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        SchemaContract(schema, "it")
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return schema


class Expectations(Section, PathRules):
    expected: ExpectedCall | None = None
    expected_keywords: Words = []
    forbidden_keywords: Words = []
    expected_text: Text | None = None
    expected_words: Phrases = []
    expected_any: Phrases = []
    expected_pattern: Patterns = []
    forbidden_pattern: Patterns = []
    assert_answer: ImportPath | None = None
    rubric: Phrases = []
    expected_status: Word | None = None
    expected_schema: Annotated[dict[str, Any], AfterValidator(_schema)] | None = None
    expected_references: Words = []
    similar_to: Text | None = None
    max_latency_ms: Seconds | None = None
    max_tokens: NonNegativeInt | None = None
    max_cost: Money | None = None

    @model_validator(mode="after")
    def _expected_is_a_call_with_arguments(self) -> Self:
        if self.expected is not None:
            self.tool_arguments = {**self.tool_arguments, self.expected.tool: self.expected.params}
        return self

    @cached_property
    def structure(self) -> SchemaContract | None:
        return None if self.expected_schema is None else SchemaContract(self.expected_schema, "it")

    @property
    def expects_rejection(self) -> bool:
        return bool(re.fullmatch(r"rejected|4\d\d", self.expected_status or ""))


class Turn(Expectations):
    input: Text

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_input(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"input": given}


class Snapshot(Section):
    take: ImportPath
    tolerance: Annotated[float, Field(ge=0)] = 0

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_function(cls, given: Any) -> Any:
        return {"take": given} if isinstance(given, str) else given


class Case(Expectations):
    """What it expects of a reply is asked of the last one, and of tool calls, of all its turns."""

    name: Word | None = None
    id: Word | None = None
    description: Text = ""
    tags: Words = []
    priority: Annotated[
        Literal["P0", "P1", "P2"], BeforeValidator(lambda given: str(given).strip().upper())
    ] = "P1"
    input: Text | None = None
    messages: Annotated[list[Message], Field(min_length=1)] | None = Field(
        default=None, validation_alias=AliasChoices("messages", "input_session")
    )
    turns: Annotated[list[Turn], Field(min_length=1)] | None = None
    timeout: Seconds = 30
    known_failure: bool | str = False
    test_mode: bool | None = None
    now: datetime | None = None
    principal: Who | None = None
    recorded: list[Recorded] = Field(default_factory=list)
    setup: ImportPath | None = None
    teardown: ImportPath | None = None
    assert_state: ImportPath | None = None
    snapshot: Snapshot | None = None

    @model_validator(mode="after")
    def _has_one_script(self) -> Self:
        if self.input is not None and self.turns is not None:
            raise ValueError("give input or turns, not both")
        if not self.script[1]:
            raise ValueError(
                "a case needs input, turns, or messages that end with the user's. "
                'For an empty message, write input: ""'
            )
        if isinstance(self.known_failure, str) and self.known_failure.lower() in (
            "no",
            "off",
            "false",
        ):
            self.known_failure = False
        return self

    @property
    def title(self) -> str:
        return (
            self.name or self.id or self.description or self.script[1][-1].input[:60] or "(empty)"
        )

    @cached_property
    def script(self) -> tuple[list[dict[str, Any]], list[Turn]]:
        """The history that is given, and the turns to send: the user's messages after it."""
        messages = self.messages or []
        start = len(messages)
        turns = self.turns or ([] if self.input is None else [Turn(input=self.input)])
        if not turns:
            while start and messages[start - 1].role == "user":
                start -= 1
            turns = [Turn(input=message.content or "") for message in messages[start:]]
        return [message.model_dump() for message in messages[:start]], turns

    @property
    def expectations(self) -> list[Expectations]:
        """Its own, and those of each turn."""
        return [self, *self.script[1]]

    @property
    def has_hooks(self) -> bool:
        return any((self.setup, self.teardown, self.assert_state, self.snapshot))
