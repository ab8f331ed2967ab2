"""A fake BTC/USD feed in the shapes of Coinbase (`spot_url`), Kraken and mempool."""

from tests.support.json_service import JsonService


class FakePriceFeed(JsonService):
    COINBASE, KRAKEN, MEMPOOL = "/v2/prices/BTC-USD/spot", "/0/public/Ticker", "/api/v1/prices"

    def __init__(self, usd="100000"):
        super().__init__()
        self.usd = usd  # None: the feed is down
        self.spot_url = self.url + self.COINBASE

    def answer(self, request):
        if self.usd is None:
            return 503, b"Service Unavailable"
        if request.path == self.COINBASE:
            return 200, {"data": {"amount": str(self.usd), "base": "BTC", "currency": "USD"}}
        if request.path == self.KRAKEN:
            if request.query.get("pair") != "XBTUSD":
                return 200, {"error": ["EQuery:Unknown asset pair"]}
            return 200, {"error": [], "result": {"XXBTZUSD": {"c": [str(self.usd), "0.01"]}}}
        if request.path == self.MEMPOOL:
            return 200, f'{{"time":1790000000,"USD":{self.usd}}}'.encode()
        return 404, {"error": "not found"}
