"""A contract's findings as violations of a call."""

from collections import Counter
from collections.abc import Sequence

from agentguard.engine.call import Call
from agentguard.errors import ContractError
from agentguard.parsing.contract import Contract
from agentguard.parsing.findings import Mismatch, Repair


def report_repairs(call: Call, rule: str, contract: Contract, repairs: Sequence[Repair]) -> None:
    """One violation for each kind and field, however many items of a list it touched."""
    counts = Counter((repair.kind, contract.field_of(repair.path)) for repair in repairs)
    for (kind, field), count in counts.items():
        message = f"repaired {kind}" + (f" in {field}" if field else "")
        message += f", {count} times" if count > 1 else ""
        call.report(rule, message, "repaired", field=field, repair=kind)


def contract_error(
    call: Call, rule: str, contract: Contract, mismatch: Mismatch, lead: str, advice: str = ""
) -> ContractError:
    """``lead`` opens both the message and the feedback; only the feedback quotes values."""
    # A tool's broken result has passed no check, and the model could not mend it anyway.
    quoting = rule != "tool.result"
    error = call.make_error(
        ContractError,
        rule,
        f"{lead}: {mismatch.worded(quoting=False)}",
        f"{lead}: {mismatch.worded(quoting=quoting)}\n{advice}".rstrip(),
        private=True,
        field=contract.field_of(mismatch.problems[0].path),
    )
    error.__cause__ = mismatch.__cause__
    error.__suppress_context__ = True
    return error
