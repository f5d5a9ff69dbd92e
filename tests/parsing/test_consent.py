"""A user's yes. The messages are model-written."""

import pytest

from agentguard.parsing.consent import is_yes

YES = """
yes | Yes, please go ahead. | yes, cancel it, thanks! | OK | Sure, do it. | Sounds good, thanks | 👍
Please proceed. | Great, go ahead with the transfer.
YES — delete both. Let me know once it's done.
好的 | 确认 | 是的，请取消 | 没问题 | 可以，发吧 | 嗯嗯 | 好的，谢谢！ | 确认取消 | 对，没错
"""
NOT_YES = """
no | not yet | is that ok? | yes? | yes, but change the date first | yesterday | thanks | ...
Yes if it's free | ok, I'll ask my wife | Yes. Actually, wait. | Don't proceed | yeah right
Yes, and also close my account | My boss said yes | ok so what is the fee | Yes, make it Friday
不是 | 好像不对 | 可以吗 | 好的，但是先改日期 | 确认一下 | 是谁 | 好贵 | 对不起 | 不确定 | 行程有变
"""


def each(table):
    return [message.strip() for line in table.strip().splitlines() for message in line.split("|")]


@pytest.mark.parametrize("message", each(YES))
def test_an_unconditional_yes(message):
    assert is_yes(message)


@pytest.mark.parametrize("message", [*each(NOT_YES), "", "yes " + "x" * 5000, "ok " * 300 + "x"])
def test_anything_in_doubt_is_no_yes(message):
    assert not is_yes(message)
