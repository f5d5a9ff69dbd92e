"""A text argument in which the model's own markup swallowed another of the tool's arguments."""

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.errors import ContractError
from agentguard.parsing.markup.swallowed import find_swallowed


class SwallowedArgument(Rule):
    """Comes before the contract, which could only say that the swallowed argument is missing."""

    ids = ("decision.markup",)

    def __init__(self, target: GuardedFunction) -> None:
        shapes = target.arguments.contract.shape.alternatives
        fields = [field for shape in shapes for field in shape.fields]
        self._declared = frozenset(key for field in fields for key in field.keys)
        texts = (field for field in fields if field.shape.takes("string", "any"))
        self._texts = tuple(key for field in texts for key in field.keys)
        self.applies = len(fields) > 1 and bool(self._texts)

    def prepare(self, call: Call) -> None:
        arguments = call.arguments
        for key in self._texts:
            value = arguments.get(key)
            if type(value) is not str or "<" not in value:
                continue
            if other := find_swallowed(key, arguments, self._declared):
                self._report(call, key, other)
                return

    def _report(self, call: Call, key: str, other: str) -> None:
        rule = self.ids[0]
        message = f"The argument {key} of {call.name} holds {other} as tool-call markup"
        if not call.config.turns_up(rule):
            advice = 'To refuse such calls, write Guard(enforce=["decision.*"]).'
            call.report(rule, f"{message}. {advice}", field=key)
            return
        feedback = (
            f"{message}.\nThe tool was not run. Call it again with {other} as an argument of its "
            f"own, and only the value itself in {key}."
        )
        call.refuse(call.make_error(ContractError, rule, message, feedback, field=key))
