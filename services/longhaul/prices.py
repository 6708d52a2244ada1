"""What tokens cost: by the operator's prices, or else by the data that genai-prices ships."""

from collections.abc import Mapping

from longhaul.settings import Price

# Claude Code picks a model for each of these, and knows its price.
_CLAUDE_ALIASES = ("default", "best", "sonnet", "opus", "haiku", "opusplan")


def is_known(model: str, own: Mapping[str, Price]) -> bool:
    return _plain(model) in _CLAUDE_ALIASES or cost(model, own, 1, 0, 0) is not None


def cost(
    model: str,
    own: Mapping[str, Price],
    input_tokens: int,
    cached_tokens: int,
    output_tokens: int,
    cache_write_tokens: int = 0,
) -> float | None:
    """In dollars, or None if the price is unknown. The first call takes a third of a second.

    Input tokens include those that were read from the cache, and those written to it.
    """
    cached_tokens = min(cached_tokens, input_tokens)
    cache_write_tokens = min(cache_write_tokens, input_tokens - cached_tokens)
    if price := own.get(model):
        cached = price.input if price.cached_input is None else price.cached_input
        written = price.input if price.cache_write is None else price.cache_write
        fresh = (input_tokens - cached_tokens - cache_write_tokens) * price.input
        cache = cached_tokens * cached + cache_write_tokens * written
        return (fresh + cache + output_tokens * price.output) / 1e6
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=input_tokens,
        cache_read_tokens=cached_tokens,
        cache_write_tokens=cache_write_tokens,
        output_tokens=output_tokens,
    )
    vendor, _, name = _plain(model).partition("/")
    try:
        found = genai_prices.calc_price(usage, name or vendor, provider_id=vendor if name else None)
    except LookupError:
        return None
    return float(found.total_price)


def _plain(model: str) -> str:
    return model.removesuffix("[1m]")
