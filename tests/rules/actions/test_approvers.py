"""Approval at a terminal."""

import getpass
import io
import os
import select
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from helpers import Script
from wording import wording

import agentguard as ag

USER = ag.Principal("u1", "north")


def request(**changes):
    later = datetime.now(UTC) + timedelta(hours=1)
    usual = ag.ApprovalRequest("id", "pay", {"to": "张\u202e"}, "s", USER, later, "dangerous")
    return replace(usual, **changes)


@pytest.fixture
def prompt(monkeypatch, capsys):
    def ask(request, typed="y\n", name="ann"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return ag.TerminalApprover(name)(request), capsys.readouterr().err

    return ask


def test_the_terminal_shows_the_whole_request(prompt):
    shown = wording("pay", "dangerous", '"张\\u202e"', "s", "u1", "north")
    assert prompt(request()) == ("ann", shown)


@pytest.mark.parametrize(
    ("changes", "fact"),
    [
        ({"reason": "critical"}, "critical"),
        ({"reason": "untrusted"}, "untrusted"),
        ({"principal": ag.Principal("u2")}, "u2"),
        ({"covers": 2}, "2 calls"),
        ({"covers": "session"}, "all later calls"),
    ],
)
def test_the_terminal_says_why_for_whom_and_for_how_long(prompt, changes, fact):
    assert prompt(request(**changes))[1] == wording(fact)


def test_only_y_or_yes_approves_and_an_expired_request_is_not_shown(prompt):
    answers = [prompt(request(), typed)[0] for typed in (" YES \n", "Y\n", "yeah\n", "")]
    assert answers == ["ann", "ann", None, None]
    assert prompt(request(expires_at=datetime.now(UTC))) == (None, "")


@pytest.mark.parametrize(
    ("user", "name"), [("cy", "cy"), (OSError(), "terminal"), (KeyError(), "terminal")]
)
def test_by_default_whoever_is_logged_in_has_approved(prompt, monkeypatch, user, name):
    monkeypatch.setattr(getpass, "getuser", Script(user))
    assert prompt(request(), name=None)[0] == name


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("answers", [False, True])
def test_a_yes_typed_before_the_question_does_not_count(monkeypatch, capsys, answers):
    keyboard, terminal = os.openpty()
    wait = select.select

    def until_the_deadline(readers, writers, errors, seconds):
        assert 3000 < seconds <= 3600
        if answers:
            os.write(keyboard, b"y\n")
        return wait(readers, writers, errors, seconds if answers else 0)

    with open(keyboard, "wb"), open(terminal) as stdin:
        os.write(keyboard, b"y\n")
        wait([stdin], [], [])
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(select, "select", until_the_deadline)
        assert ag.TerminalApprover("ann")(request()) == ("ann" if answers else None)
    ending = "[y/N] " if answers else "[y/N] \nNo answer in time: denied.\n"
    assert capsys.readouterr().err.endswith(ending)
