"""What tokens cost: by the operator's prices, or else by the price library's."""

from collections.abc import Mapping

from longhaul.settings import Price


def is_known(model: str, own: Mapping[str, Price]) -> bool:
    import genai_prices

    try:
        return model in own or bool(genai_prices.calc_price(genai_prices.Usage(), model))
    except LookupError:
        return False
