"""Two other guard libraries beside ours. Each runs in an environment of its own:

peers.py PYTHON_WITH_GUARDRAILS_AI PYTHON_WITH_AGENTGUARD47
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ORDER = """
from pydantic import BaseModel
class Order(BaseModel):
    order_id: int
    status: str
TEXT = '{"order_id": 7, "status": "shipped"}'
"""
OUR_PARSE = f"""{ORDER}
import agentguard as ag
def once(number):
    assert ag.parse(TEXT, Order).order_id == 7
"""
GUARDRAILS = f"""{ORDER}
from guardrails import Guard
guard = Guard.for_pydantic(Order)
guard.configure(allow_metrics_collection=False)
def once(number):
    assert guard.parse(TEXT).validated_output["order_id"] == 7
"""
OUR_CALL = """
import agentguard as ag
guard = ag.Guard(budget=ag.Budget(tool_calls=10**9))
guard.run().__enter__()
@guard.tool(effect="read")
def once(number: int) -> None: ...
"""
AGENTGUARD47 = """
from agentguard import BudgetGuard, LoopGuard
loops, budget = LoopGuard(), BudgetGuard(max_calls=10**9)
def once(number):
    loops.check("get_order", {"number": number})
    budget.consume(calls=1)
"""
TIMING = """
import timeit
print(min(timeit.repeat(lambda: [once(n) for n in range(200)], number=1, repeat=15)) / 200 * 1e6)
"""


def microseconds(python, program):
    """Away from the checkout, whose package has the same name, and with all telemetry off."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, ".guardrailsrc").write_text("enable_metrics=false\n")
        quiet = {"HOME": home, "OTEL_SDK_DISABLED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        command = [os.path.abspath(python), "-W", "ignore", "-c", program + TIMING]
        return float(subprocess.check_output(command, cwd=home, env=os.environ | quiet).split()[-1])


def main():
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    for job, ours, peer, python, theirs in (
        ("parse a reply", OUR_PARSE, "Guardrails AI", sys.argv[1], GUARDRAILS),
        ("loop guard and budget", OUR_CALL, "agentguard47", sys.argv[2], AGENTGUARD47),
    ):
        own, other = microseconds(sys.executable, ours), microseconds(python, theirs)
        print(f"{job}: {own:.1f} µs; {peer} {other:.1f} µs; ratio {own / other:.3f}")


if __name__ == "__main__":
    main()
