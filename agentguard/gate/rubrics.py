"""``Rubrics``: putting answers to the suite's judge."""

import asyncio
import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import aiohttp

from agentguard.errors import ConfigError
from agentguard.gate.costs import PriceList
from agentguard.gate.importing import with_place
from agentguard.gate.results import Verdict
from agentguard.gate.services import expanded, require_url, why_unreachable
from agentguard.gate.suite import Judge
from agentguard.gate.users_code import Late, UsersCode
from agentguard.gate.verdicts import (
    NoVerdict,
    Question,
    RecordedVerdicts,
    Ruling,
    read_ruling,
    ruling_from,
)
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.replies import Reply
from agentguard.text import clip

_BUSY = (429, 500, 502, 503, 504, 529)
_WAITS = (0.5, 2.0)
"""Seconds before each further try, unless the server says how long."""
_MAX_REPLY_BYTES = 5_000_000


@dataclass
class _Spent:
    tokens: int = 0
    cost: float | None = None


class Rubrics:
    def __init__(self, judge: Judge, folder: Path, code: UsersCode, prices: PriceList) -> None:
        """Raises ``ConfigError`` if the judge could never be asked."""
        self._judge, self._code, self._prices = judge, code, prices
        self._asked: dict[str, asyncio.Task[Verdict]] = {}
        self._options = expanded({"model": judge.model} | judge.request)
        self._recorded = RecordedVerdicts(folder / judge.recording) if judge.recording else None
        if judge.offline and self._recorded and not self._recorded.path.exists():
            raise ConfigError(f"it is offline, and {self._recorded.path} is not there")
        # Offline there is no request, so a job needs neither the address nor the key.
        self._endpoint = _Endpoint(judge) if judge.url and not judge.offline else None

    async def verdict(self, question: Question, seconds_left: float) -> Verdict:
        key = question.key(self._judge.function or self._options)
        if key in self._asked:
            first = await asyncio.shield(self._asked[key])
            return replace(first, source="repeated", tokens=0, cost=0.0)
        if self._recorded and (kept := self._recorded.get(key)):
            return Verdict(question.rubric, kept.verdict, kept.reason, "recorded")
        if self._judge.offline:
            why = "it is offline, and no verdict is recorded for this answer and rubric"
            return Verdict(question.rubric, "error", why, "recorded")
        seconds = max(min(self._judge.timeout, seconds_left), 0.001)
        self._asked[key] = asyncio.create_task(self._ask(key, question, seconds))
        return await asyncio.shield(self._asked[key])

    async def _ask(self, key: str, question: Question, seconds: float) -> Verdict:
        spent = _Spent()
        try:
            ruling = self._read(await self._reply(question, seconds), question, spent)
            self._record(key, question, ruling)
        except NoVerdict as why:
            return Verdict(question.rubric, "error", str(why), "asked", spent.tokens, spent.cost)
        outcome, reason = ruling.verdict, ruling.reason
        return Verdict(question.rubric, outcome, reason, "asked", spent.tokens, spent.cost)

    async def _reply(self, question: Question, seconds: float) -> Any:
        try:
            if self._endpoint is None:
                return await self._from_function(question, seconds)
            async with asyncio.timeout(seconds):
                return await self._endpoint.post(self._options | {"messages": question.messages})
        except (TimeoutError, Late):
            raise NoVerdict(f"it did not answer within {round(seconds, 2):g} s") from None

    async def _from_function(self, question: Question, seconds: float) -> Any:
        try:
            return await self._code.hook(
                self._judge.function or "",
                seconds,
                question.rubric,
                question.answer,
                conversation=copy.deepcopy(question.conversation),
                messages=question.messages,
            )
        except Late:
            raise
        except Exception as error:
            raise NoVerdict(f"it raised {with_place(error)}") from None

    def _read(self, given: Any, question: Question, spent: _Spent) -> Ruling:
        match given:
            case bool():
                return _ruling(given, "the function gave no reason")
            case [bool() as passed, str() as reason]:
                return _ruling(passed, reason)
            case str():
                return read_ruling(given, question)
            case Mapping() if "verdict" in given:
                return ruling_from(given)
        if (reply := given if isinstance(given, Reply) else BUILT_IN.read_reply(given)) is None:
            raise NoVerdict(f"it returned {clip(repr(given), 80)}")
        spent.tokens = reply.tokens.input + reply.tokens.output
        if spent.tokens:
            # The suite prices a judge by the name that it asks for, which a server may not echo.
            asked = self._options["model"]
            model = asked if self._prices.has(asked) else reply.model or asked
            spent.cost = self._prices.cost(model, reply.tokens)
        if reply.ending not in (None, "whole"):
            how = "was cut off" if reply.ending == "cut_off" else "did not end as it should"
            raise NoVerdict(f"its reply {how} ({clip(str(reply.finish), 40)})")
        return read_ruling(reply.text, question)

    def _record(self, key: str, question: Question, ruling: Ruling) -> None:
        if self._recorded is not None:
            try:
                self._recorded.add(key, question, ruling)
            except OSError as error:
                raise NoVerdict(f"{self._recorded.path}: {error.strerror}") from None


class _Endpoint:
    def __init__(self, judge: Judge) -> None:
        base, mark, query = require_url(expanded(judge.url)).partition("?")
        base = base.rstrip("/").removesuffix("/chat/completions")
        self._url = f"{base}/chat/completions{mark}{query}"
        token, own = expanded(judge.token or ""), expanded(judge.headers)
        self._headers = ({"Authorization": f"Bearer {token}"} if token else {}) | own
        self._secrets = [each for each in (token, *own.values(), query) if len(each) >= 8]
        for name, value in self._headers.items():
            if not (name + value).isprintable():
                raise ConfigError(f"{name!r} holds a line break or a control character")

    async def post(self, body: dict[str, Any]) -> Reply:
        try:
            for wait in (*_WAITS, None):
                status, text, retry_after = await self._once(body)
                if status not in _BUSY or wait is None:
                    break
                await asyncio.sleep(int(retry_after) if retry_after.isdecimal() else wait)
        except (aiohttp.ClientError, ValueError) as error:
            raise NoVerdict(why_unreachable(error)) from None
        if status == 200:
            with suppress(ValueError, RecursionError):
                if (reply := BUILT_IN.read_reply(json.loads(text))) is not None:
                    return reply
        for secret in self._secrets:  # a server may quote the key that it refuses
            text = text.replace(secret, "***")
        what = "something that is no chat completion" if status == 200 else f"HTTP {status}"
        raise NoVerdict(f"it answered {what}: {clip(text, 200)}")

    async def _once(self, body: dict[str, Any]) -> tuple[int, str, str]:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http,
            http.post(self._url, json=body, headers=self._headers, allow_redirects=False) as sent,
        ):
            payload = bytearray()
            async for chunk in sent.content.iter_any():
                payload += chunk
                if len(payload) > _MAX_REPLY_BYTES:
                    raise ValueError(f"its reply is over {_MAX_REPLY_BYTES:,} bytes")
            text = payload.decode("utf-8-sig", "replace")
            return sent.status, text, sent.headers.get("Retry-After", "")


def _ruling(passed: bool, reason: str) -> Ruling:
    return ruling_from({"verdict": "pass" if passed else "fail", "reason": reason})
