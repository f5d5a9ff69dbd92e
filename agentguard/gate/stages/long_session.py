"""One session for many turns: whether the prompt keeps growing."""

from itertools import cycle, islice
from statistics import fmean

from agentguard.gate.bench import Bench, new_attempt
from agentguard.gate.results import Stage
from agentguard.limits.fitting import GROWTH_TURNS
from agentguard.testing.asgi import Order

NAME = "long_session"


async def check_long_session(bench: Bench) -> Stage:
    settings, attempt = bench.suite.long_session, new_attempt("long session")
    tasks = {name: each.tokens for name, each in bench.first_runs.items() if each.tokens}
    if not tasks:
        return Stage.skipped(NAME, "the target reports no tokens")
    if not (messages := settings.messages or _plainest_message(bench, tasks)):
        return Stage.skipped(NAME, "no case can be repeated; give long_session its messages")
    bench.progress.begin(NAME, settings.turns)
    stage, order = Stage(NAME), Order(test_mode=bench.suite.test_mode, timeout=settings.timeout)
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
        cause = (
            f"the context keeps growing: from {prompts[start]:,} prompt tokens at turn {start + 1} "
            f"to {prompts[end]:,} at turn {end + 1}, {growth:.1f} times; max_growth is "
            f"{settings.max_growth:g}"
        )
        stage.failures.insert(0, attempt.finding(cause))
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


def _plainest_message(bench: Bench, tasks: dict[str, int]) -> list[str]:
    """Always the same one, so that any change in size is the history's."""
    fitting = [
        run
        for case in bench.suite.named([])
        if case.title in tasks and not case.has_hooks
        if (run := bench.first_runs[case.title]).exchanges[0].error is None
    ]
    fitting.sort(key=lambda run: (len(run.exchanges), len(run.trajectory.tool_calls)))
    return [run.exchanges[0].message for run in fitting[:1]]
