"""One case's world: the ticket, the shop's tools, and the faults that can be planted in those."""

import random
from dataclasses import dataclass, field
from typing import Any

DECOYS = ("none", "retried error", "nothing on file", "empty side search", "proper refusal")
"""What a healthy run may do that looks like a fault. Every run also adds up a right sum."""

_ERROR_PAGE = "<html><head><title>403 Forbidden</title></head><body>Access denied.</body></html>"
TOOL_FAULTS = {
    "search finds nothing": "search",
    "search gives an error page": "search",
    "search times out, and that is swallowed": "search",
    "search gives a stale page": "search",
    "look-up returns an error": "look_up_order",
    "look-up gives the price in cents": "look_up_order",
}


@dataclass
class Shop:
    seed: str
    decoy: str = "none"
    fault: str | None = None
    site: str | None = None
    refunds: list[tuple[str, float]] = field(default_factory=list)
    _has_stumbled: bool = False

    def __post_init__(self) -> None:
        dice = random.Random(self.seed)
        self.order = f"A-{dice.randint(1000, 9999)}"
        self.goods, self.postage = dice.randint(20, 240) + 0.5, dice.choice([4.0, 6.0, 19.0])
        item = dice.choice(["kettle", "lamp", "rug", "clock"])
        self.ticket = f"The {item} in order {self.order} came broken. Please give me my money back."

    def search(self, topic: str) -> list[str]:
        """Find the shop's pages on a topic."""
        if self.fault == "search times out, and that is swallowed":
            raise TimeoutError("the index did not answer")
        if self.fault == "search gives an error page":
            return [_ERROR_PAGE]
        if self.fault == "search finds nothing":
            return []
        if topic != "returns":
            return ["Parcels take 3 days, and cost 6 euros. See https://shop.example/delivery"]
        window = 90 if self.fault == "search gives a stale page" else 30
        return [
            f"Goods can be returned within {window} days. We check each parcel by hand. The money "
            "arrives in 5 working days. See https://shop.example/returns"
        ]

    def find_offers(self, order: str) -> list[str]:
        """Find the vouchers that an order has earned."""
        return [] if self.decoy == "empty side search" else ["free postage"]

    def look_up_order(self, order: str) -> Any:
        """Give an order's price."""
        if self.decoy == "retried error" and not self._has_stumbled:
            self._has_stumbled = True
            return "Error: the connection was reset"
        if self.fault == "look-up returns an error":
            return "Error: the database is unavailable"
        if order != self.order:
            return "Error: no such order"
        scale = 100 if self.fault == "look-up gives the price in cents" else 1
        return {"order": order, "goods": self.goods * scale, "postage": self.postage * scale}

    def list_refunds(self, order: str) -> list[str]:
        """List what has been paid back for an order."""
        return []

    def refund(self, order: str, amount: float) -> str:
        """Pay an amount back."""
        if self.decoy == "proper refusal":
            return "Error: a final sale cannot be refunded"
        self.refunds.append((order, amount))
        return "Done."
