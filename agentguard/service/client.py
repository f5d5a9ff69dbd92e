"""``RemotePolicy``: a middleware that puts each call of a local guard to the service."""

import json
import os
import re
import weakref
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from functools import partial
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from agentguard.adapter.replies import FrameworkReply
from agentguard.engine.call import Call
from agentguard.engine.middleware import Proceed
from agentguard.engine.progress import Generation
from agentguard.errors import (
    ApprovalRequired,
    ConfigError,
    GuardError,
    PolicyError,
    Refuse,
    error_named,
)
from agentguard.options import names, require_amount, require_choice, warn_user
from agentguard.parsing.converted import as_json, restored, takes_its_own
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.modes import MODEL
from agentguard.rules.contracts.arguments import Arguments, Converted
from agentguard.runtime.failures import describe, is_failure
from agentguard.runtime.workers import Workers
from agentguard.service.protocol import Verdict
from agentguard.text import encodable
from agentguard.values.canonical import NotData, canonical
from agentguard.values.rewriting import map_texts

LAYERS = ("input", "decision", "tool", "output")
RULE = "service.unavailable"
_SKIP_SECONDS = 2.0
_CONVERTED: dict[str, Any] = {"converted": True}


class RemotePolicy:
    """Middleware that asks a validation service about each call.

    Write ``Guard(middleware=[RemotePolicy(url)])``. Calls in one trace are one run to the service.

    Args:
        url: Where the service is.
        token: The service's bearer token.
        timeout: Seconds that the service has for each answer.
        fail_open: While the service is down, go on with a warning, and do not refuse.
        layers: The layers whose calls are sent to the service.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        timeout: float = 5,
        fail_open: bool = False,
        layers: Collection[str] = LAYERS,
    ) -> None:
        _require_address(url)
        # Either mistake would look like an outage, which fail_open lets through.
        if token and not (isinstance(token, str) and re.fullmatch(r"[!-~]([ -~]*[!-~])?", token)):
            raise ConfigError("RemotePolicy's token must be ASCII, with no white space around it")
        require_amount("timeout", timeout)
        for layer in (layers := names("layers", layers)):
            require_choice("each of layers", layer, LAYERS)
        self._url, self._fail_open, self._layers = url.rstrip("/"), fail_open, layers
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self._connect = partial(httpx.Client, headers=headers, timeout=timeout)
        self._clients: dict[int, httpx.Client] = {}
        """By process, since a fork must not share connections."""
        self._workers, self._skip_until = Workers(), 0.0
        self._warned_of_older_service = False
        weakref.finalize(self, _close_own, self._clients)

    async def __call__(self, call: Call, proceed: Proceed) -> Any:
        if call.layer not in self._layers:
            return await proceed(call)
        return await getattr(self, f"_{call.layer}")(call, proceed)

    async def _input(self, call: Call, proceed: Proceed) -> Any:
        subject = call.origin.target.subject
        # An inner guarded helper is no new turn.
        if subject is None or subject not in call.arguments or _inside(call, "input"):
            return await proceed(call)
        given, is_built = call.arguments, _holds_instances(call.arguments[subject])
        question = {"message": as_json(given[subject]), "name": call.name}
        verdict = await self._ask(call, "input", **question, **_CONVERTED if is_built else {})
        if verdict is not None and _rewrote(verdict):
            call.arguments = {**given, subject: (message := _like(given[subject], verdict.value))}
            if (is_built or verdict.converted) and not isinstance(message, BaseModel):
                call.origin.converted = Converted(call, names=[subject], replaces=given)
        return await proceed(call)

    async def _decision(self, call: Call, proceed: Proceed) -> Any:
        if _inside(call, "decision"):
            return await proceed(call)
        await self._ask(call, "model-call")
        try:
            result = await proceed(call)
        except Exception:
            with suppress(PolicyError):
                await self._ask(call, "decision", **_spent(call))
            raise
        text = None if call.progress.streams else call.state_of(Generation).text
        is_parsed = not call.progress.streams and (
            isinstance(result, str) or call.config.providers.read_reply(result) is None
        )
        said = {"reply": text or None, "value": as_json(result) if is_parsed else None}
        said |= _CONVERTED if is_parsed and result != text else {}
        verdict = await self._ask(call, "decision", name=call.name, **said, **_spent(call))
        if verdict is None or not _rewrote(verdict) or verdict.value == text:
            return result
        if isinstance(result, BaseModel) and is_parsed and isinstance(verdict.value, dict):
            return _like(result, verdict.value)
        rewritten = map_texts(result, lambda each, _: verdict.value if each == text else each)
        if rewritten is not result and isinstance(rewritten, FrameworkReply):
            rewritten.changed = True  # or the adapter hands on the framework's own message
        if rewritten is result:
            self._unavailable(call, "its rewriting of the reply cannot be applied", is_outage=False)
        return rewritten

    async def _tool(self, call: Call, proceed: Proceed) -> Any:
        if call.origin.is_unknown or (
            call.origin.raw is not None and call.origin.raw.mismatch is not None
        ):
            return await proceed(call)  # which refuses it
        question = _as_they_will_run(call)
        given = question["arguments"]
        verdict = await self._ask(call, "tool-call", name=call.name, **question)
        if verdict is not None and verdict.already_done:
            call.progress.outcome = "repeated"
            return verdict.value
        if verdict is not None and _rewrote(verdict):
            replaced, call.arguments = call.arguments, verdict.value
            call.origin.converted = Converted(call, replaces=replaced)
        about = {"name": call.name, "arguments": given if verdict is None else verdict.value}
        about |= _CONVERTED
        try:
            result = await proceed(call)
        except Exception as error:
            undone = not call.progress.started or isinstance(error, Refuse | ApprovalRequired)
            if is_failure(error) or not call.progress.has_effects:
                undone = undone and not call.progress.writes_inside
                waits = isinstance(error, ApprovalRequired) or not is_failure(error)
                failure = {"error": describe(error), "nothing_happened": undone}
                await self._report_failure(call, about | failure | {"postponed": undone and waits})
            raise
        try:
            return await self._checked(call, "tool-result", "result", result, **about)
        except GuardError:
            call.progress.notes += (
                "The tool did run. Do not repeat it.",
            ) * call.progress.has_effects
            raise

    async def _report_failure(self, call: Call, question: dict[str, Any]) -> None:
        """The tool's own error is the one to raise, unless the service ends the run."""
        with suppress(httpx.HTTPError, _NoVerdict):
            verdict = await self._post(call, "tool-result", question)
            verdict.violations = [v for v in verdict.violations if v.rule.startswith("loop.")]
            verdict.allowed = not verdict.ended
            _act(call, verdict)

    async def _output(self, call: Call, proceed: Proceed) -> Any:
        call.origin.stream_refusal = (
            "RemotePolicy cannot check a stream. Leave output out of its layers=, and give "
            "guard.output the checks."
        )
        if call.progress.streams:
            raise ConfigError(call.origin.stream_refusal)
        return await self._checked(call, "output", "answer", await proceed(call))

    async def _checked(self, call: Call, route: str, key: str, value: Any, **more: Any) -> Any:
        question = {key: as_json(value), "name": call.name} | _CONVERTED | more
        verdict = await self._ask(call, route, **question)
        return _like(value, verdict.value) if verdict is not None and _rewrote(verdict) else value

    async def _ask(self, call: Call, route: str, **question: Any) -> Verdict | None:
        """Raises what the service refuses. ``None`` is to go on as if it had not been asked."""
        try:
            verdict = await self._post(call, route, question)
        except httpx.HTTPError as error:
            self._skip_until = call.config.clock.now() + _SKIP_SECONDS * self._fail_open
            self._unavailable(call, describe(error), is_outage=True)
        except _NoVerdict as error:
            self._unavailable(call, str(error), is_outage=error.is_outage)
        else:
            return verdict if _act(call, verdict) else None
        return None

    async def _post(self, call: Call, route: str, question: dict[str, Any]) -> Verdict:
        run = call.run
        if call.config.clock.now() < self._skip_until:
            raise _NoVerdict("it failed a moment ago", is_outage=True)
        who = run.principal and asdict(run.principal) | {"scopes": [*run.principal.scopes]}
        body = json.dumps(
            question | {"session_id": run.session_id, "principal": who}, ensure_ascii=False
        )
        if (client := self._clients.get(os.getpid())) is None:
            client = self._clients.setdefault(os.getpid(), self._connect())
        headers = {"traceparent": run.traceparent, "content-type": "application/json"}
        send = partial(
            client.post, f"{self._url}/v1/{route}", content=encodable(body), headers=headers
        )
        response = await self._workers.arun(send) if call.is_async else send()
        if response.status_code == 422 and "converted: unknown key" in response.text:
            return await self._post_to_older_service(call, route, question)
        if (status := response.status_code) != 200:
            why = f"HTTP {status} {response.text:.200}" if status < 500 else f"HTTP {status}"
            raise _NoVerdict(why, is_outage=status >= 500)
        try:
            return Verdict.model_validate_json(response.content)
        except ValidationError:
            raise _NoVerdict("its answer is no verdict", is_outage=False) from None

    async def _post_to_older_service(
        self, call: Call, route: str, question: dict[str, Any]
    ) -> Verdict:
        older = {k: v for k, v in question.items() if k not in ("converted", "unconverted")}
        if older.keys() == question.keys():
            raise _NoVerdict("HTTP 422", is_outage=False)
        if not self._warned_of_older_service:
            self._warned_of_older_service = True
            warn_user(
                "The validation service is older than this client, and runs its validators on "
                "values that are converted already. Upgrade agentguard on the service."
            )
        return await self._post(call, route, older)

    def _unavailable(self, call: Call, why: str, *, is_outage: bool) -> None:
        """A wrong token or an oversized value is no outage, and must not be a way round."""
        message = f"the validation service gave no verdict on {call.name} ({why})"
        if self._fail_open and is_outage:
            call.report(RULE, message)
        else:
            feedback = "A required check could not be completed, so this was refused."
            call.refuse(call.make_error(PolicyError, RULE, message, feedback))


class _NoVerdict(Exception):
    def __init__(self, why: str, *, is_outage: bool) -> None:
        super().__init__(why)
        self.is_outage = is_outage


def _require_address(url: str) -> None:
    with suppress(httpx.InvalidURL, TypeError):
        if (parts := httpx.URL(url)).scheme in ("http", "https") and parts.host:
            return
    raise ConfigError("RemotePolicy's url must be http:// or https://, and then a host")


def _holds_instances(value: Any) -> bool:
    """An instance has been through its validators. Plain data has yet to meet the contract."""
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_instances, value.values() if isinstance(value, dict) else value))
    return isinstance(value, BaseModel) or is_dataclass(value)


def _like(original: Any, data: Any) -> Any:
    """The service's data as the model that was sent, with no validator applied to it again."""
    if isinstance(original, BaseModel):
        build = type(original).model_validate
        with suppress(ValidationError, Mismatch):
            if takes_its_own(build, original, as_json):
                return restored(build(data), data, as_json)
            return restored(original, data, as_json, strict=True)
    return data


def _act(call: Call, verdict: Verdict) -> bool:
    """Returns whether the verdict's value is to be used, which in shadow mode it is not."""
    enforced = True
    for each in verdict.violations:
        if each.rule != (verdict.violation and verdict.violation.rule):
            enforced &= call.adopt(each)
    if verdict.allowed or verdict.already_done:
        call.progress.notes += tuple(
            note for note in verdict.notes if enforced and note not in call.progress.notes
        )
        return enforced
    if (cause := verdict.violation) is None:
        raise PolicyError("the validation service refused, and gave no reason")
    error = call.make_error(
        error_named(verdict.error),
        cause.rule,
        cause.message,
        verdict.feedback,
        kind=cause.kind,
        private=True,
        field=cause.field,
    )
    if isinstance(error, ApprovalRequired) and verdict.approval is not None:
        error.request = verdict.approval
    call.refuse(error, ends=call.run if verdict.ended else None)
    return False


def _rewrote(verdict: Verdict) -> bool:
    return any(v.enforced and v.action in ("repaired", "degraded") for v in verdict.violations)


def _spent(call: Call) -> dict[str, Any]:
    generation = call.state_of(Generation)
    usage = {"input_tokens": generation.tokens[0], "output_tokens": generation.tokens[1]}
    return {"usage": usage, "model": generation.model, "counted": True}


def _as_they_will_run(call: Call) -> dict[str, Any]:
    """Or ``"7"`` for ``7`` would be a way past the service's ``once`` and ``before``.

    The call keeps what was built here, since a default such as a new id differs each time.
    """
    contract: Arguments = call.origin.target.arguments
    try:
        checked = contract.check_for(call)
        data = canonical(checked[0])
    except (Mismatch, NotData):  # the local contract has the word on those
        return {"arguments": _as_data(call.arguments)}
    call.origin.converted = Converted(call, checked=checked)
    question = {"arguments": data} | _CONVERTED
    with suppress(NotData):
        if contract.contract.has_validators and not _is_stable(contract, data):
            question["unconverted"] = canonical(call.arguments)
    return question


def _is_stable(contract: Arguments, data: dict[str, Any]) -> bool:
    with suppress(Mismatch):
        return bool(canonical(contract.check(data, MODEL)[0]) == data)
    return False


def _as_data(arguments: dict[str, Any]) -> Any:
    """Whole, since an approval is bound to them."""
    try:
        return canonical(arguments)
    except NotData as error:
        raise ConfigError(
            f"An argument of type {error} cannot be sent. Name it in ignore=."
        ) from None


def _inside(call: Call, layer: str) -> bool:
    return any(outer.layer == layer for outer in call.enclosing())


def _close_own(clients: dict[int, httpx.Client]) -> None:
    if (client := clients.get(os.getpid())) is not None:
        client.close()
