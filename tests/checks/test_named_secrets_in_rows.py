import json

from agentguard import checks
from agentguard.audit.redaction import redacted

ROWS = [{"id": number, "city": "İzmir" * number} for number in range(50)]


def test_each_named_secret_is_found_among_many_texts():
    notes = [f"token=abc{number}" for number in range(20)]
    given = [*ROWS, {"password": "open sesame"}, *notes]
    assert redacted(given, []) == [*ROWS, {"password": "[SECRET]"}, *["token=[SECRET]"] * 20]


def test_a_password_in_json_text_is_removed_where_it_is_repeated():
    given = {"sent": json.dumps({"password": "open sesame"}), "error": "open sesame is wrong"}
    assert redacted(given, []) == {"sent": '{"password": "[SECRET]"}', "error": "[SECRET] is wrong"}


def test_a_users_own_secret_is_found_where_no_known_format_is():
    assert redacted([*ROWS, "mine1"], [checks.secrets(values=["mine1"])]) == [*ROWS, "[SECRET]"]
