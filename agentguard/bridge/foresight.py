"""What policies need of other tools' calls, before the tools that they are for have been seen.

A framework's tool becomes known at its first call. By then the read that ``preceded_by`` asks about
is over, and an earlier process may have read something untrusted in the same session.
"""

from agentguard.core.options import callables
from agentguard.core.verdicts import BuiltIn, layers_of
from agentguard.layers.wiring import Wiring


def foresee(wiring: Wiring) -> None:
    for _, options in wiring.tool_policies._policies:
        if options.get("untrusted"):
            wiring.approvals.reads_untrusted = True
        for given in filter(None, (options.get("before"), options.get("checks"))):
            for check in callables("checks", given):
                for layer in layers_of(check):
                    if isinstance(layer, BuiltIn):
                        _remember_for(layer, wiring)


def _remember_for(check: BuiltIn, wiring: Wiring) -> None:
    if check.follows is not None:
        (tool, same), wanted = check.follows, wiring.remembered_reads
        if same not in wanted.get(tool, ()):
            wanted[tool] = wanted.get(tool, frozenset()) | {same}
    if check.cites is not None:
        wiring.policy.cited.add(check.cites)
    if check.follows or check.cites:
        wiring.policy.store.in_use = True
