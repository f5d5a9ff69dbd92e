import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from searching import searching

from agentguard.parsing.grounding.candidates import candidates_in_answer, candidates_in_arguments
from agentguard.parsing.grounding.echoes import is_failure_text, says_not_found, without_echoes
from agentguard.parsing.grounding.faults import fault_of, is_given
from agentguard.parsing.grounding.given import Given

IBAN = "DE89370400440532013000"


def faults(given_text, written, *, sees_all=True):
    """Of an answer, or of a dict of arguments: each problem, with what was meant."""
    source = Given()
    source.add(given_text)
    find = candidates_in_answer if isinstance(written, str) else candidates_in_arguments
    missing = [each for each in find(written) if not is_given(each, source)]
    found = (fault_of(each, source, sees_all=sees_all) for each in missing)
    return [each.meant or each.problem for each in found if each]


@pytest.mark.parametrize(
    ("given_text", "written"),
    [
        ("order #W2378156", {"order_id": "W2378156"}),
        ("order W2378156", {"order_id": "#W2378156"}),
        ("order 1042", {"order_id": "ORD-1042"}),
        ("LI@ACME.COM", {"to": ["Li <li@acme.com>"]}),
        (IBAN, "Paid to DE89 3704 0044 0532 0130 00."),
        ("call 030 1234 5678", {"phone": "+493012345678"}),
        ("订单号ＳＦ１２３４５６７８９０", {"单号": "SF1234567890"}),
        ('{"url": "https:\\/\\/acme.com\\/a?x=1&y=2"}', "See https://acme.com/a?x=1&y=2."),
        ('{"file": "\\u9884\\u7b972027.xlsx"}', {"path": "预算2027.xlsx"}),
        ("www.acme.com/help", "See [help](https://www.acme.com/help/#top)."),
        ("https://acme.com/a b", {"url": "https://acme.com/a%20b"}),
        ("Link to https://acme.com/o/{id}. It is 88213.", "See https://acme.com/o/88213"),
        ("", {"idempotency_key": "0b6f6a52-7c1d-4e0b-9f3e-2f7c5a1d9b42"}),
        ("", {"template": "Dear {{name}}", "amount": 120000, "date": "2026-05-01"}),
        ("", {"path": "a.html", "content": "<user_name> https://acme.com/x"}),
        ("", {"command": "echo ${HOME} {a,b}"}),
        ("", "Here is a template: Dear [Customer Name],"),
        ("", "Open http://localhost:8000/docs or https://api.acme.com/{id}."),
        ("rename 预算2027.xlsx", {"src": "预算2027.xlsx", "dst": "预算 2027.xlsx"}),
    ],
)
def test_what_was_given_or_is_the_models_to_choose_is_no_fault(given_text, written):
    assert faults(given_text, written) == []


@pytest.mark.parametrize(
    ("given_text", "written", "fault"),
    [
        ("ORD-20481", {"order_id": "ORD-77310"}, "invented"),
        ("anna.li@acme.com", {"to": "li@acme.com"}, "invented"),
        ("https://acme.com/help-center", "See https://acme.com/help.", "invented"),
        ("XY101, XY230 and XY377", "Take XY845.", "invented"),
        ("", {"body": "Pay into GB29NWBK60161331926819 today."}, "invented"),
        ("", {"user_id": "<user_id>"}, "placeholder"),
        ("", {"user_id": "unknown"}, "placeholder"),
        ("", {"token": "YOUR_API_KEY"}, "placeholder"),
        ("", {"body": "尊敬的[客户姓名]，您好"}, "placeholder"),
        ("", {"body": "Hello {{first_name}}, welcome."}, "placeholder"),
        ("", {"url": "https://acme.com/users/<user_id>"}, "placeholder"),
        ("", {"command": "git checkout <branch_name>"}, "placeholder"),
        ("ORD-20481", {"order_id": "ORD-20418"}, "ORD-20481"),
        (IBAN, {"iban": IBAN[:-1]}, IBAN),
        (IBAN, {"iban": IBAN + "0"}, IBAN),
        ("margaret.chen@acme.com", {"to": "margret.chen@acme.com"}, "margaret.chen@acme.com"),
        ("https://acme.com/returns", "See https://acme.com/retruns", "https://acme.com/returns"),
        ("R&D plan.docx", {"name": "R&amp;D plan.docx"}, "R&D plan.docx"),
        ("打开 第3季度报告.pdf", {"path": "第 3 季度报告.pdf"}, "第3季度报告.pdf"),
    ],
)
def test_a_fault_is_named_with_what_was_meant(given_text, written, fault):
    assert faults(given_text, written) == [fault]


@pytest.mark.parametrize(
    ("given_text", "written", "expected"),
    [
        ("ORD-20481", {"order_id": "ORD-20482"}, []),
        ("li1@acme.com", {"to": "li2@acme.com"}, []),
        ("https://acme.com/page1", {"url": "https://acme.com/page2"}, []),
        ("ORD-204817", {"order_id": "ORD-20417"}, ["ORD-204817"]),
        ("margaret.chen@acme.com", {"to": "margret.chen@acme.com"}, ["margaret.chen@acme.com"]),
    ],
)
def test_with_the_prompt_out_of_sight_a_likely_neighbour_is_no_slip(given_text, written, expected):
    assert faults(given_text, written, sees_all=False) == expected


def test_values_are_found_in_classes_and_not_in_their_defaults():
    @dataclasses.dataclass
    class Payee:
        account: str

    class Payment(BaseModel):
        payee: Payee
        batch_id: str = "BATCH-1001"

    found = candidates_in_arguments({"payments": [Payment(payee=Payee(IBAN))]})
    assert [(each.field, each.text) for each in found] == [("payments[0].payee.account", IBAN)]


@pytest.mark.parametrize(
    ("text", "is_failure"),
    [
        ("Error: no such order", True),
        ("ValueError: bad id", True),
        ("退款失败：余额不足", True),
        ('{"success": false}', True),
        ('{"error": {"code": 4}}', True),
        ('{"error": null, "id": 4}', False),
        ('{"jobs": [{"status": "failed"}]}', False),
        ("Error rates fell this week", False),
    ],
)
def test_a_result_that_says_it_failed(text, is_failure):
    assert is_failure_text(text) == is_failure


@pytest.mark.parametrize(
    "result",
    [
        *("DOC-99 was not found", "No such document: DOC-99", "DOC-99 doesn't exist"),
        *("Unable to locate DOC-99", "Failed to find DOC-99", "0 results for DOC-99"),
        *("Zero matches: DOC-99", "There is no DOC-99", "Unknown key DOC-99", "DOC-99 is invalid"),
        *('{"q": "DOC-99", "found": false}', '{"q": "DOC-99", "hits": []}', "未找到DOC-99"),
        '{"q": "DOC-99", "data": null}',
    ],
)
def test_a_not_found_loses_the_value_that_it_repeats(result):
    assert says_not_found(result)
    kept = without_echoes(f"{result} Try DOC-12.", {"query": "about DOC-99"}, failed=False)
    assert ("DOC-99" in kept, "DOC-12" in kept) == (False, True)


def test_past_its_limit_the_oldest_text_goes_and_nothing_counts_as_invented():
    source = Given(limit=1000)
    for number in range(300):
        source.add(f"order ORD-{7000 + number} is open")
        assert source.shows(f"ORD-{7000 + number}")
        assert not any(source.shows(f"INV-{number}-{n}") for n in range(40))
    (old,) = candidates_in_arguments({"account": IBAN})
    assert (source.shows("ORD-7000"), source.is_whole) == (False, False)
    assert fault_of(old, source, sees_all=True) is None


WORDS = st.from_regex(r"[ab]{1,2}[-_]?[12]{0,2}", fullmatch=True)


@searching
@given(st.lists(st.lists(WORDS, max_size=4), max_size=12), st.lists(WORDS, max_size=60))
def test_a_look_up_agrees_with_a_new_reading_of_the_same_text(texts, asked):
    """Whatever has been indexed or remembered by then."""
    source = Given()
    for count, words in enumerate(texts, 1):
        source.add(" ".join(words))
        for value in asked:
            fresh = Given()
            fresh.add(" ".join(word for each in texts[:count] for word in each))
            assert source.shows(value) == fresh.shows(value)
