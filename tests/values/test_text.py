"""Text for messages."""

from agentguard.text import clip, encodable, nearest, printable, suggest


def test_text_is_made_fit_to_show():
    assert [clip(text, 3) for text in ("abc", "abcd")] == ["abc", "ab…"]
    assert printable("é\x1b[0m\n") == "é\\x1b[0m\\n"
    assert encodable("é\ud800") == "é?"


def test_a_wrong_name_is_answered_with_the_nearest_or_with_all():
    assert nearest("GET", ["Get1", "get22", "get333", "gets", "put"]) == ["gets", "Get1", "get22"]
    assert nearest("abcd", ["abxy", "axyz"]) == ["abxy"]
    assert nearest("a" * 100 + "b" * 900, ["a" * 34]) == ["a" * 34]
    assert suggest("x", []) == "There are none."
    names = [str(number) for number in range(31)]
    listed = "Choose from: " + ", ".join(names[:30])
    assert [suggest("x", names[:30]), suggest("x", names)] == [f"{listed}.", f"{listed}, …."]
