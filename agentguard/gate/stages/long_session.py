"""One session for many turns: whether the prompt keeps growing."""

from itertools import cycle, islice
from statistics import fmean

from agentguard.gate.bench import Bench, new_attempt
from agentguard.gate.cases import Case
from agentguard.gate.results import Stage
from agentguard.rules.window.fitting import GROWTH_TURNS
from agentguard.testing.asgi import Order

NAME = "long_session"
_LEVEL = 1.02
"""Steady growth adds a third in the last 20 of 80 turns; a full window only wobbles."""


async def check_long_session(bench: Bench) -> Stage:
    settings, attempt = bench.suite.long_session, new_attempt("long session")
    tasks = {name: each.tokens for name, each in bench.first_runs.items() if each.tokens}
    if not tasks:
        return Stage.skipped(NAME, "the target reports no tokens")
    order = Order(test_mode=bench.suite.test_mode, timeout=settings.timeout)
    if not (messages := settings.messages):
        if (case := _plainest_case(bench, tasks)) is None:
            return Stage.skipped(NAME, "no case can be repeated; give long_session its messages")
        messages = [case.script[1][0].input]
        order.test_mode |= bench.in_test_mode(case)
        order.now, order.principal = case.now, case.principal
    bench.progress.begin(NAME, settings.turns)
    stage = Stage(NAME)
    history: list[dict[str, str]] = []
    for turn, message in enumerate(islice(cycle(messages), settings.turns), 1):
        exchange = await bench.say(attempt, message, history, order)
        bench.progress.advance()
        if exchange.error is not None:
            stage.failures.append(attempt.finding(f"turn {turn} got no answer: {exchange.error}"))
            break
    answered = [each for each in attempt.exchanges if each.error is None]
    prompts = [each.prompt_tokens for each in answered]
    if not (any(prompts) or stage.failures):
        return Stage.skipped(NAME, "the target reports no prompt tokens")

    growth, start, end = steepest_growth(prompts)
    if growth > settings.max_growth:
        span = (
            f"from {prompts[start]:,} prompt tokens at turn {start + 1} to {prompts[end]:,} at "
            f"turn {end + 1}, {growth:.1f} times; max_growth is {settings.max_growth:g}"
        )
        if not _levels_off(prompts):
            stage.failures.insert(0, attempt.finding(f"the context keeps growing: {span}"))
        elif "max_growth" in settings.model_fields_set:
            stage.failures.insert(0, attempt.finding(f"the context grows too fast: {span}"))
        else:  # a short first prompt makes any window look steep while it fills
            stage.notes.append(f"the context grew {span}, but then it levelled off")
    elif len(prompts) >= 2 * GROWTH_TURNS and not _levels_off(prompts):
        stage.notes.append(f"the context was still growing at the end, at {prompts[-1]:,} tokens")
    mean = round(fmean(tasks.values()), 1)
    if (most := settings.max_tokens_per_task) is not None:
        stage.failures += [
            bench.first_runs[name].finding(f"it took {tokens:,} tokens; the limit is {most:,}")
            for name, tokens in tasks.items()
            if tokens > most
        ]
    stage.summary = f"{len(prompts)} turns, growth ×{growth:.2f}; {mean:,.0f} tokens per task"
    stage.details = {
        "session_id": attempt.session_id,
        "prompt_tokens": prompts,
        "growth": round(growth, 3),
        "total_tokens": attempt.tokens,
        "mean_tokens_per_turn": round(attempt.tokens / max(len(answered), 1), 1),
        "mean_tokens_per_task": mean,
        "total_task_tokens": sum(tasks.values()),
    }
    return stage


def steepest_growth(prompts: list[int]) -> tuple[float, int, int]:
    """The greatest ratio of a prompt to an earlier one within 20 turns, and the two indices."""
    ratios = (
        (later / prompts[start], start, end)
        for end, later in enumerate(prompts)
        for start in range(max(end - GROWTH_TURNS + 1, 0), end)
        if prompts[start]
    )
    return max(ratios, default=(1.0, 0, 0))


def _levels_off(prompts: list[int]) -> bool:
    earlier, last = prompts[:-GROWTH_TURNS], prompts[-GROWTH_TURNS:]
    return bool(earlier) and max(last) <= max(earlier) * _LEVEL


def _plainest_case(bench: Bench, tasks: dict[str, int]) -> Case | None:
    """Its message is sent every turn, so that any change in size is the history's."""

    def complexity(case: Case) -> tuple[bool, int, int]:
        run = bench.first_runs[case.title]
        return case.expects_rejection, len(run.exchanges), len(run.trajectory.tool_calls)

    fitting = [
        case
        for case in bench.suite.named([])
        if case.title in tasks and not (case.has_hooks or case.recorded)
        if bench.first_runs[case.title].exchanges[0].error is None
    ]
    return min(fitting, key=complexity, default=None)
