"""Holding what an agent tells its user against what it did, and what it was given."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.progress import Generation
from agentguard.engine.rule import Rule
from agentguard.errors import ContractError
from agentguard.history.prompts import Prompt
from agentguard.parsing.grounding.candidates import candidates_in_answer
from agentguard.parsing.markup.reasoning import split_reasoning
from agentguard.providers.replies import Reply
from agentguard.rules.contracts.offered import offered_descriptions
from agentguard.rules.contracts.opt_in import repairs
from agentguard.rules.grounding import claims, values
from agentguard.rules.grounding.prompts import PromptReader
from agentguard.rules.grounding.reporting import never_crashing, warn
from agentguard.rules.grounding.words import forget_answer, note_answer, words_of
from agentguard.rules.window.fitting import SUMMARIZING
from agentguard.values.rendering import fields_in

_ADVICE = {
    claims.RULE: "Call the tool that does it, or else tell the user what really happened.",
    values.RULE: "Answer again with only values that you were given, or look them up first.",
}


def holds_streams(config: GuardConfig) -> bool:
    """Whether an answer may be refused, so that none of it can go out before its end."""
    return repairs(config, claims.RULE) or repairs(config, values.RULE)


class GroundedReply(Rule):
    """A reply that calls no tool is an answer. Here a fault in it leads to a re-ask."""

    ids = (claims.RULE,)

    def __init__(self, target: GuardedFunction) -> None:
        self._prompts, self._is_typed = PromptReader(target), target.returns is not None

    def around(self, call: Call, proceed: Proceed) -> Any:
        # Outside the re-asks, whose feedback quotes the values that were made up.
        call.state[Prompt] = self._prompts.prompt_of(call)
        return proceed(call)

    async def review(self, call: Call, value: Any) -> Any:
        reply = call.state_of(Generation).reply
        await judge_reply(call, reply, value if self._is_typed or reply is None else None)
        return value


async def judge_reply(call: Call, reply: Reply | None, value: Any = None) -> None:
    """``value`` is what a typed decision has made of the reply."""
    transcript, prompt = call.run.transcript, call.state.get(Prompt)
    generation = call.state_of(Generation)
    if generation.is_passed_on or (generation.counted_inside and value is None):
        return  # a decision inside this one has judged it, and with the real prompt in view
    if prompt is not None:
        # The provider's own tools, such as a web search, show the model more and may act.
        prompt.is_whole &= reply is not None and not reply.has_other_output
        transcript.add_prompt(prompt)
    if _is_side_task(call) and not offered_descriptions(call):
        return  # it sums up or translates, and speaks for others
    transcript.prompt, transcript.reply = prompt, reply
    if value is not None:
        answer = "" if fields_in(value).get("tool_call") else words_of(value, ("answer",))
    elif reply is None or reply.tool_calls or reply.has_other_calls:
        return
    else:
        answer = split_reasoning(reply.text if reply.answer is None else reply.answer)[1]
    if answer:
        await _judge(call, answer, None)
        note_answer(call, answer)


class GroundedAnswer(Rule):
    """For an answer that no guarded decision has judged as it stands."""

    def around_fallback(self, call: Call, proceed: Proceed) -> Any:
        call.state[GroundedAnswer] = "fallback"  # the program's own last resort
        return proceed(call)

    async def accept(self, call: Call, result: Any) -> Any:
        await judge_answer(call, words_of(result))
        return result


class RememberAnswer(Rule):
    def finish(self, call: Call, result: Any) -> Any:
        if not call.progress.streams:
            note_answer(call, result)
        return result

    def fail(self, call: Call, error: Exception) -> None:
        forget_answer(call)


async def judge_answer(call: Call, answer: str) -> None:
    if answer and GroundedAnswer not in call.state:
        await _judge(call, answer, call.run.transcript.reply)


async def _judge(call: Call, answer: str, written: Reply | None) -> None:
    """Of the values, only those count that are ``written`` in that reply, if there is one."""
    transcript, found = call.run.transcript, {}
    if answer == transcript.judged:
        return
    earlier = (transcript.judged or "") if call.layer == "output" else ""  # it may be a part
    prompt, reply = transcript.prompt, transcript.reply
    with never_crashing(call, claims.RULE):
        if not (reply and reply.has_other_output):
            false = await claims.false_claims(call, answer, prompt)
            if false := [each for each in false if each.sentence not in earlier]:
                found[claims.RULE] = claims.described(call, false)
    with never_crashing(call, values.RULE):
        candidates = await offloaded(call, answer, candidates_in_answer, answer)
        candidates = [c for c in values.in_reply(candidates, written) if c.text not in earlier]
        if faults := await values.faults_among(call, candidates, prompt):
            found[values.RULE] = values.described(faults)
    _act(call, found)
    transcript.judged = answer


def _act(call: Call, found: dict[str, str]) -> None:
    enforced = [rule for rule in found if repairs(call.config, rule)]
    # One re-ask tells of every fault.
    feedback = " ".join(f"{found[rule]} {_ADVICE[rule]}" for rule in enforced) or None
    for rule in sorted(found, key=lambda rule: rule in enforced[:1]):
        if not call.config.turns_up(rule) or rule in enforced[1:]:
            warn(call, rule, found[rule])
        else:
            call.fault(call.make_error(ContractError, rule, found[rule], feedback, private=True))


def _is_side_task(call: Call) -> bool:
    return SUMMARIZING.get() or any(each.layer == "tool" for each in call.enclosing())
