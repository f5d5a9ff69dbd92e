"""Redacting the spans that checks find."""

from agentguard.engine.spans import Span, SpanCheck, merged, redact


def test_spans_that_overlap_are_redacted_as_one_and_weak_ones_not_at_all():
    spans = [
        Span(6, 8, "next"),
        Span(1, 3, "a"),
        Span(0, 9, "weak", weak=True),
        Span(1, 4, "card number"),
        Span(3, 6, "c"),
        Span(4, 5, "d"),
    ]
    assert merged(spans) == [Span(1, 6, "card number"), Span(6, 8, "next")]
    assert redact("012345678", merged(spans)) == "0[CARD_NUMBER][NEXT]8"


def test_in_a_stream_a_marker_comes_once_where_its_span_starts():
    spans = [Span(1, 4, "a"), Span(6, 7, "b")]
    pieces = [redact("012345678"[at : at + 3], spans, at) for at in (0, 3, 6)]
    assert pieces == ["0[A]", "45", "[B]78"]
    assert redact("45", spans, 4) == "45"


def test_a_span_check_holds_everything_back_unless_it_knows_better():
    check = SpanCheck("mine", len)
    assert (check.settled("text", 4), check.redacts, check.only_warns) == (0, False, False)
