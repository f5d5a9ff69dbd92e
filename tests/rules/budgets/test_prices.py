"""A reply costs what genai-prices makes of its usage, and never less than its tokens."""

import gc
import socket
import threading
import time

import pytest
from bodies import ASKED, CLAUDE, asking, claude_events, claude_message, completion, sent
from helpers import within

import agentguard as ag

genai_prices = pytest.importorskip("genai_prices")

AN_HOUR = {
    "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 100_000, "ephemeral_5m_input_tokens": 0},
}
SEARCHES = {"server_tool_use": {"web_search_requests": 10, "web_fetch_requests": 0}}


def listed(model, input_tokens, output_tokens, provider=None, **more):
    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=output_tokens, **more)
    return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)


def as_read(body, provider="anthropic", flavor="default"):
    usage = genai_prices.extract_usage(body, provider_id=provider, api_flavor=flavor)
    return float(usage.calc_price().total_price)


@pytest.fixture
def cost_of(make, scripted_model):
    def cost(body, api="anthropic", **options):
        guard = make(budget=ag.Budget(cost=100), **options)
        think = asking(guard, scripted_model(sent(body)), api, stream=isinstance(body, list))
        return pytest.approx(within(guard, lambda: list(think(ASKED)))[1].usage.cost)

    return cost


@pytest.fixture
def cost_of_value(make):
    def cost(value, **arguments):
        guard = make(budget=ag.Budget(cost=100))
        think = guard.decision(lambda **request: value)
        return within(guard, lambda: think(**arguments))[1].usage.cost

    return cost


@pytest.mark.parametrize("usage", [AN_HOUR, SEARCHES, {"cache_read_input_tokens": 3000}])
def test_cache_tiers_and_searches_are_priced(cost_of, usage):
    assert cost_of(body := claude_message(**usage)) == as_read(body)


def test_audio_is_priced_as_such(cost_of):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    body = completion(usage | {"prompt_tokens_details": {"audio_tokens": 900}}, "gpt-audio")
    assert as_read(body, "openai", "chat") > listed("gpt-audio", 1000, 10)
    assert cost_of(body, "openai") == as_read(body, "openai", "chat")


def test_a_dearer_rate_is_priced_and_a_discount_is_not(cost_of):
    model, usual = {"model": "claude-opus-4-8"}, listed("claude-opus-4-8", 10, 5)
    assert cost_of(claude_message(speed="fast") | model).expected > usual
    assert cost_of(claude_message(service_tier="batch") | model) == usual


def test_a_streams_usage_is_priced_from_all_its_events(cost_of):
    events = claude_events(AN_HOUR, SEARCHES | {"input_tokens": 0})
    assert cost_of(events) == as_read(claude_message(**AN_HOUR, **SEARCHES))


def test_a_stream_that_stops_early_is_priced_with_its_estimate(make, scripted_model):
    guard, text = make(budget=ag.Budget(cost=100)), " ".join(map(str, range(500)))
    server = scripted_model(sent(claude_events(AN_HOUR, {}, text)[:3]))
    with guard.run() as run:
        list(asking(guard, server, "anthropic", stream=True)(ASKED))
    assert (output := run.usage.output_tokens) > 400
    assert run.usage.cost == pytest.approx(as_read(claude_message(output_tokens=output, **AN_HOUR)))


@pytest.mark.parametrize(
    ("model", "usage", "output", "cached"),
    [
        (
            "gpt-4o",
            {"total_tokens": 6010, "completion_tokens_details": {"reasoning_tokens": 5000}},
            5010,
            None,
        ),
        ("gpt-4o", {"completion_tokens_details": {"reasoning_tokens": -1}}, 10, None),
        ("gpt-4o", {"completion_tokens": None, "output_tokens": 70}, 70, None),
        ("deepseek-chat", {"prompt_cache_hit_tokens": 900}, 10, 900),
        (CLAUDE, {}, 10, None),
    ],
)
def test_a_compatible_servers_reply_is_priced_by_its_tokens(cost_of, model, usage, output, cached):
    body = completion({"prompt_tokens": 1000, "completion_tokens": 10} | usage, model)
    assert cost_of(body, "openai") == listed(model, 1000, output, cache_read_tokens=cached)


def test_compaction_is_priced_as_a_request_of_its_own(cost_of):
    """Together they would be in the tier for long prompts."""
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3_000}
    own = {"type": "message", "input_tokens": 50_000, "output_tokens": 5}
    body = claude_message(input_tokens=50_000, iterations=[compaction, own])
    assert cost_of(body) == listed(CLAUDE, 180_000, 3_000) + listed(CLAUDE, 50_000, 5)


@pytest.mark.parametrize(("advisor", "priced_as"), [("claude-opus-4-6",) * 2, ("new", CLAUDE)])
def test_an_advisor_is_priced_as_its_own_model_if_that_is_known(cost_of, advisor, priced_as):
    advice = {"type": "advisor_message", "model": advisor, "input_tokens": 900, "output_tokens": 80}
    body = claude_message(iterations=[advice])
    assert cost_of(body) == listed(priced_as, 900, 80) + listed(CLAUDE, 10, 5)


def test_the_users_prices_come_first(cost_of):
    compaction = {"type": "compaction", "input_tokens": 90, "output_tokens": 5}
    body = claude_message(iterations=[compaction], **SEARCHES)
    assert cost_of(body, prices={CLAUDE: (1e3, 2e3)}) == 100 * 1e-3 + 10 * 2e-3


def test_geminis_usage_is_priced_under_the_sdks_names_too(cost_of_value):
    model, audio = "gemini-2.5-flash-lite", [{"modality": "AUDIO", "token_count": 1000}]
    usage = {"prompt_token_count": 1000, "thoughts_token_count": 5, "prompt_tokens_details": audio}
    candidate = {"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finish_reason": "STOP"}
    reply = {"candidates": [candidate], "model_version": model, "usage_metadata": usage}
    expected = listed(model, 1000, 5, input_audio_tokens=1000)
    assert cost_of_value(reply) == expected > listed(model, 1000, 5)


def test_a_reply_that_names_no_model_is_priced_by_the_request_and_its_provider(cost_of_value):
    model = "amazon.nova-pro-v1:0"
    output = {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}
    usage = {"inputTokens": 1000, "outputTokens": 5}
    reply = {"output": output, "stopReason": "end_turn", "usage": usage}
    assert cost_of_value(reply, modelId=model) == listed(model, 1000, 5, "aws")


def test_usage_that_the_user_adds_is_priced_by_its_tokens(make):
    with make(budget=ag.Budget(cost=100)).run() as run:
        run.add_usage(1000, 5, model=CLAUDE)
    assert run.usage.cost == listed(CLAUDE, 1000, 5)


def test_pricing_uses_no_network_and_starts_no_update(cost_of_value, monkeypatch):
    used = []
    monkeypatch.setattr(socket, "socket", lambda *_, **__: used.append("socket"))
    monkeypatch.setattr(genai_prices.UpdatePrices, "start", lambda *_, **__: used.append("update"))
    assert cost_of_value(claude_message(**SEARCHES)) > 0
    assert used == []


def test_nothing_is_priced_without_a_budget_in_money(make, monkeypatch):
    monkeypatch.delattr(genai_prices, "calc_price")
    guard = make(budget=ag.Budget(tokens=100))
    usage = within(guard, guard.decision(lambda: claude_message(**SEARCHES)))[1].usage
    assert (usage.total_tokens, usage.cost) == (15, 0)


def test_a_dropped_stream_is_priced_in_full_but_not_by_the_collector(make, monkeypatch):
    calc_price, threads = genai_prices.calc_price, set()
    expected = as_read(claude_message(**AN_HOUR))

    def watched(*arguments, **options):
        threads.add(threading.current_thread())
        return calc_price(*arguments, **options)

    monkeypatch.setattr(genai_prices, "calc_price", watched)
    guard = make(budget=ag.Budget(cost=100))
    with guard.run() as run:
        stream = guard.decision(lambda: (yield from claude_events(AN_HOUR, {})))()
        while next(stream)["type"] != "message_delta":
            pass
        cycle = [stream]
        cycle.append(cycle)
        del stream, cycle
        gc.collect()
        deadline = time.monotonic() + 10
        while not run.usage.cost and time.monotonic() < deadline:
            time.sleep(0.01)
    assert run.usage.cost == pytest.approx(expected)
    assert threading.current_thread() not in threads
