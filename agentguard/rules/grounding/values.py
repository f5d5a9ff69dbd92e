"""``grounding.value``: ids, addresses and links that the model was never given."""

from collections.abc import Sequence
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.functions import Functions
from agentguard.engine.offloading import in_thread_for
from agentguard.engine.rule import Rule
from agentguard.engine.sessions import identity_of
from agentguard.errors import ContractError
from agentguard.history.prompts import Prompt
from agentguard.options import names
from agentguard.parsing.grounding.candidates import Candidate, candidates_in_arguments
from agentguard.parsing.grounding.faults import Fault, fault_of, is_given
from agentguard.parsing.grounding.finding import readable
from agentguard.providers.replies import Reply
from agentguard.rules.contracts.replies import calls_as_text
from agentguard.rules.grounding.reporting import (
    evidence_for,
    has_much_to_read,
    never_crashing,
    warn,
)
from agentguard.text import clip

RULE = "grounding.value"

_MOST_NAMED = 5
_ADVICE = "Use a value that you were given, look it up with a tool, or ask the user."


class GroundedArguments(Rule):
    ids = (RULE,)

    def __init__(self, target: Any) -> None:
        self.applies = target.is_write
        self._exempt = frozenset(names("generated", target.options.get("generated")))
        target.require_arguments("generated", names("", target.own_options.get("generated")))
        self._defaults = target.arguments.defaults

    async def prepare(self, call: Call) -> None:
        origin, faults = call.origin, []
        if is_programs_own(call) or call.progress.shadowed_error is not None:
            return
        with never_crashing(call, RULE):
            candidates = candidates_in_arguments(self._written(call))
            if candidates and not origin.from_model:
                candidates = in_reply(candidates, call.run.transcript.reply)
            faults = await faults_among(call, candidates, call.run.transcript.prompt)
        if not faults:
            return
        message, field = described(faults), faults[0].candidate.field
        if not call.config.turns_up(RULE):
            warn(call, RULE, message, field=field)
            return
        feedback = f"{message} {call.name} was not run. {_ADVICE}"
        call.refuse(
            call.make_error(ContractError, RULE, message, feedback, private=True, field=field)
        )

    def _written(self, call: Call) -> dict[str, Any]:
        """Without what a validator or a default has put in."""
        arguments = identity_of(call, call.origin.unvalidated or call.arguments)
        return {
            name: value
            for name, value in arguments.items()
            if name not in self._exempt and value is not self._defaults.get(name)
        }


def is_programs_own(call: Call) -> bool:
    """A call that one tool makes of another."""
    if call.parent is None or call.origin.from_model:
        return False
    return any(each.layer == "tool" for each in call.enclosing())


def in_reply(candidates: list[Candidate], reply: Reply | None) -> list[Candidate]:
    """Those that the model wrote. A program adds values of its own, such as a fresh key."""
    if reply is None or not candidates:
        return candidates
    written = readable(f"{reply.text}\n{calls_as_text(reply)}")
    return [each for each in candidates if each.text in written]


async def faults_among(
    call: Call, candidates: list[Candidate], prompt: Prompt | None
) -> list[Fault]:
    if not candidates:
        return []
    if call.is_async and has_much_to_read(call):
        missing = await in_thread_for(call, _not_given, call, candidates)
    else:
        missing = _not_given(call, candidates)
    if missing and call.is_async:
        return await in_thread_for(call, _faults, call, missing, prompt)
    return _faults(call, missing, prompt) if missing else []


def described(faults: Sequence[Fault]) -> str:
    """In words by which the evidence knows that this text does not vouch for the values."""
    sentences = []
    for fault in faults[:_MOST_NAMED]:
        value, field = clip(fault.candidate.text, 200), fault.candidate.field
        what = f'"{value}" in {field}' if field else f'"{value}"'
        if fault.problem == "placeholder":
            sentences.append(f"{what} is a placeholder, and not a valid value.")
        elif fault.meant is None:
            sentences.append(f"{what} was not found in the conversation or in any tool's result.")
        else:
            sentences.append(f'{what} was not found, but "{clip(fault.meant, 300)}" was given.')
    return " ".join(sentences)


def _not_given(call: Call, candidates: list[Candidate]) -> list[Candidate]:
    evidence = evidence_for(call)
    evidence.read_calls(call.run.transcript)
    return [each for each in candidates if not is_given(each, evidence.given)]


def _faults(call: Call, missing: list[Candidate], prompt: Prompt | None) -> list[Fault]:
    evidence = evidence_for(call)
    evidence.read_prompts(call.run.transcript)
    given, sees_all = evidence.given, evidence.is_all_of(prompt)
    unknown = (each for each in missing if not is_given(each, given))
    faults = [fault for each in unknown if (fault := fault_of(each, given, sees_all=sees_all))]
    if faults:  # rare, and so worth a thorough look
        if prompt is not None:
            evidence.read(prompt, anew=True)
        evidence.add(tool.definition() for tool in call.config.shared(Functions).of("tool"))
    return [fault for fault in faults if not is_given(fault.candidate, given)]
