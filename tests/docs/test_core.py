"""What the tutorial promises beyond its shown lines: how often the shop pays."""

import os
import subprocess
import sys

import pytest
from samples import DOCS, blocks

import agentguard as ag


@pytest.mark.heavy
def test_the_tutorials_refund_waits_for_approval_and_is_then_paid_once(tmp_path):
    for block in blocks(DOCS / "tutorial.md"):
        if block.title:  # a later version of a file replaces the earlier
            (tmp_path / block.title).write_text(block.text, "utf-8")

    def payments():
        options = {"cwd": tmp_path, "env": os.environ | {"MODEL": "large"}, "text": True}
        return subprocess.check_output([sys.executable, "chat.py", "wed"], **options).count("PAID")

    assert payments() == 0
    guard = ag.Guard("support", store=f"sqlite:///{tmp_path}/guard.db")
    (request,) = guard.pending_approvals()
    guard.approve(request.id, by="dana")
    assert payments() == 1
