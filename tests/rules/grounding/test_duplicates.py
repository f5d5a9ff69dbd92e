import asyncio

import pytest

import agentguard as ag


def mailer(guard, outcomes=(), **options):
    left = list(outcomes)

    @guard.tool(**options)
    def send(to: str, copies: float = 1) -> str:
        if isinstance(outcome := left.pop(0) if left else "sent", Exception):
            raise outcome
        return outcome

    return guard.toolset([send])


def duplicates(run):
    return [each.action for each in run.violations if each.rule == "tool.duplicate"]


def test_by_default_a_repeated_write_runs_and_is_recorded(guard, run):
    tools = mailer(guard)
    calls = [{"to": "Li"}, {"to": "Wu"}, '{"copies": "1.0", "to": "Li"}']
    assert [tools.dispatch("send", each).content for each in calls] == ["sent"] * 3
    assert duplicates(run) == ["warned"]


def test_turned_up_it_is_refused_until_the_user_speaks_again(make):
    guard = make(enforce=["tool.duplicate"])
    tools = mailer(guard)
    with guard.run():
        tools.dispatch("send", {"to": "Li"})
        assert "has already succeeded" in tools.dispatch("send", {"to": "Li"}).content
        guard.input(lambda message: None)("Once more, please.")
        assert tools.dispatch("send", {"to": "Li"}).ok


@pytest.mark.parametrize("first", [ag.Refuse("mailbox full"), "Error: mailbox full"])
def test_a_write_that_failed_may_be_made_again(guard, run, first):
    tools = mailer(guard, [first])
    for _ in range(2):
        tools.dispatch("send", {"to": "Li"})
    assert duplicates(run) == []


@pytest.mark.parametrize(
    "options", [{"effect": "read"}, {"effect": "idempotent"}, {"polls": True}, {"once": True}]
)
def test_a_tool_whose_repeats_are_provided_for_is_left_alone(make, options):
    guard = make(enforce=["tool.duplicate"])
    tools = mailer(guard, **options)
    with guard.run("s") as run:
        assert all(tools.dispatch("send", {"to": "Li"}).ok for _ in range(2))
    assert duplicates(run) == []


@pytest.mark.parametrize(("options", "count"), [({}, 0), ({"effect": "write"}, 1)])
def test_a_name_that_reads_counts_only_where_no_effect_is_declared(guard, run, options, count):
    get_ticket = guard.tool(name="get_ticket", **options)(lambda queue: "ok")
    get_ticket("a"), get_ticket("a")
    assert len(duplicates(run)) == count


def test_a_shell_may_repeat_a_command_after_another(guard, run):
    bash = guard.tool(name="bash", effect="write")(lambda command: "done")
    for command in ("pytest", "patch < fix.diff", "pytest"):
        bash(command)
    assert duplicates(run) == []
    bash("pytest")
    assert duplicates(run) == ["warned"]


def test_a_write_that_was_undone_may_be_made_again(make):
    guard = make(enforce=["tool.duplicate"])
    hold = guard.tool(undo=lambda result, seat: None, name="hold")(lambda seat: "held")
    with guard.run():
        with pytest.raises(KeyError), guard.transaction():  # noqa: PT012
            hold("12A")
            raise KeyError
        assert hold("12A") == "held"


async def test_of_twins_in_one_reply_only_one_runs(make):
    guard, sent = make(enforce=["tool.duplicate"]), []

    @guard.tool
    async def send(to: str) -> str:
        await asyncio.sleep(0)
        sent.append(to)
        return "sent"

    tools = guard.toolset([send])
    async with guard.run():
        results = await asyncio.gather(*(tools.adispatch("send", {"to": "Li"}) for _ in range(2)))
    assert (sent, [each.ok for each in results]) == (["Li"], [True, False])
