"""Where a long result is cut or summarised."""

import tracemalloc

import pytest
from helpers import Script, said, seen, within
from wording import wording

import agentguard as ag


def test_oversized_text_is_cut_visibly_and_keeps_both_ends(guard, run, either):
    text = either(guard.tool(max_result_chars=500))(lambda: "start" + "x" * 9990 + "final")()
    assert (len(text), text[:5], text[-5:]) == (500, "start", "final")
    assert "truncated: the full result is 10,000 characters" in text
    assert seen(run) == [("tool.oversized", "degraded")]


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: {"log": t}, lambda t: [t[:50]] * 400_000])
def test_an_oversized_result_is_not_copied(guard, run, wrap):
    value = wrap("x" * 20_000_000)
    tools = guard.toolset([guard.tool(lambda: value, name="t")])
    tracemalloc.start()
    result = tools.dispatch("t")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(result.content), "truncated" in result.content) == (100_000, True)
    assert peak < 2_000_000


def test_a_summary_is_marked_and_a_failed_one_gives_way_to_a_cut(guard, run):
    tool = guard.tool(lambda: "x" * 999, max_result_chars=200, summarize=Script("all x", OSError()))
    assert tool().endswith("too long to show in full]\nall x")
    assert "truncated" in tool()


TEXT = "".join(str(number % 10) for number in range(1000))
MARKER = "\n[… truncated: the full result is 1,000 characters …]\n"
HEAD = "[Summary of a result that was too long to show in full]\n"


def shown(result, limit, shadow=False, **options):
    guard = ag.Guard(shadow=shadow)
    tool = guard.tool(lambda: result, name="t", max_result_chars=limit, **options)
    outcome, run = within(guard, guard.toolset([tool]).dispatch, "t")
    assert isinstance(result, str) or outcome.value is result
    return outcome.content, said(run)


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        (154, TEXT[:75] + MARKER + TEXT[-25:]),
        (108, TEXT[:41] + MARKER + TEXT[-13:]),
        (107, TEXT[:72] + "[…truncated]" + TEXT[-23:]),
        (5, "[…truncated]"),
    ],
    ids=range(4),
)
def test_a_long_text_keeps_its_start_and_its_end(limit, content):
    report = ("tool.oversized", "degraded", wording(limit))
    assert shown(TEXT, limit) == (content, [report])


def test_a_result_at_the_limit_is_left_alone():
    assert shown(TEXT, 1000) == (TEXT, [])
    assert shown([TEXT], 1004) == (f'["{TEXT}"]', [])


def test_of_other_values_the_model_sees_the_start():
    marker = "\n[… truncated: the full result is over 200 characters …]\n"
    assert shown([TEXT], 200)[0] == f'["{TEXT}'[: 200 - len(marker)] + marker


def test_in_shadow_mode_a_long_result_is_only_reported():
    report = ("tool.oversized", "degraded", wording(200))
    assert shown(TEXT, 200, shadow=True) == (TEXT, [report])


def test_a_summary_stands_in_and_is_itself_held_to_the_limit():
    async def summarize(result):
        return result[:150]

    limit = len(HEAD) + 150
    report = ("tool.oversized", "degraded", wording(limit))
    assert shown(TEXT, limit, summarize=summarize) == (HEAD + TEXT[:150], [report])
    content, _ = shown(TEXT, 200, summarize=summarize)
    assert (len(content), content[:50], content[-30:]) == (200, HEAD[:50], TEXT[120:150])


@pytest.mark.parametrize(("summary", "name"), [(OSError(), "OSError"), (7, "TypeError")])
def test_without_a_summary_the_result_is_cut(summary, name):
    content, (failure, _) = shown(TEXT, 200, summarize=Script(summary))
    assert failure == ("tool.summarize", "warned", wording("summarize", name))
    assert MARKER in content
