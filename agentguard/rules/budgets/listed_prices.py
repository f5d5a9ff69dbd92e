"""Prices from genai-prices. Only its bundled list is used, so nothing goes over the network."""

from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

from agentguard.providers.usage import Tokens
from agentguard.values.rendering import jsonable

_API_FLAVORS = ("default", "chat", "responses", "anthropic")
_RATE_FIELDS = ("speed", "service_tier")
_LONGEST_USAGE = 20_000
_CANNOT_PRICE = (LookupError, ValueError, ArithmeticError)


class Unpriced(Exception):
    pass


def listed_cost(model: str, tokens: Tokens, provider: str | None, usage: Any) -> float:
    """What ``tokens`` cost, or more if the API's own ``usage`` tells of something dearer."""
    try:
        import genai_prices
    except ImportError:
        raise Unpriced(f"{model} is not in prices=, and the 'prices' extra is missing") from None
    counts = {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_tokens": tokens.cache_read or None,
        "cache_write_tokens": tokens.cache_write or None,
    }
    counted = genai_prices.Usage(**counts)
    # A compatible server passes for OpenAI or Anthropic, and then only the model's name tells.
    for seller in dict.fromkeys((provider, None)):
        with suppress(*_CANNOT_PRICE):
            least = genai_prices.calc_price(counted, model, provider_id=seller)
            break
    else:
        raise Unpriced(f"{model} has no known price; give it one in prices=")
    return max(float(least.total_price), _cost_as_read(model, least.provider.id, usage, counts))


def _cost_as_read(model: str, seller: str, usage: Any, counts: dict[str, int | None]) -> float:
    """0 if genai-prices cannot read ``usage``."""
    import genai_prices

    if not isinstance(data := jsonable(usage, _LONGEST_USAGE), dict):
        return 0.0
    body = {"usage": data, "usageMetadata": _in_camel_case(data)}
    rate: Any = {name: data[name] for name in _RATE_FIELDS if isinstance(data.get(name), str)}
    for flavor in _API_FLAVORS:
        with suppress(*_CANNOT_PRICE):
            read = genai_prices.extract_usage(body, provider_id=seller, api_flavor=flavor).usage
            # The guard may have counted more: reasoning that is only in the total, or an estimate.
            for name, count in counts.items():
                if count and count > read.reported_value(name):
                    setattr(read, name, count)
            price = genai_prices.calc_price(read, model, provider_id=seller, price_context=rate)
            return float(price.total_price)
    return 0.0


def _in_camel_case(data: Any) -> Any:
    """As Gemini's API sends it, and genai-prices reads it. Google's SDK renames the fields."""
    if isinstance(data, dict):
        return {to_camel(k) if "_" in k else k: _in_camel_case(v) for k, v in data.items()}
    return [_in_camel_case(each) for each in data] if isinstance(data, list) else data
