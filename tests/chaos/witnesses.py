"""The services around the being. Each springs the traps laid at it, and remembers what it saw."""

import time
from decimal import Decimal

import requests

from tests.chaos.ambush import Moment
from tests.chaos.model import MAX_OUTPUT_TOKENS, USD_PER_TOKEN
from tests.support.json_service import LOSE_REPLY, LOSE_REQUEST, JsonService
from tests.support.npubcash import QUOTES, FakeNpubCash
from tests.support.relays import Link
from tests.support.routstr import CHAT, CREATE, REFUND, TOP_UP, FakeRoutstr

BTC_USD = 10_000
USD_PER_SAT = Decimal(BTC_USD) / 10**8
_MSAT_PER_TOKEN = int(1000 * USD_PER_TOKEN / USD_PER_SAT)


class TappedLink(Link):
    """A relay's frames are not masked, so they can be read on their way to the being."""

    def __init__(self, target_port, ambush):
        super().__init__(target_port)
        self._ambush = ambush

    def _pump(self, source, sink, pair):
        super()._pump(_Tap(source, self._ambush) if source is pair["ends"][1] else source, sink, pair)


class _Tap:
    def __init__(self, end, ambush):
        self._end, self._ambush = end, ambush

    def __getattr__(self, name):
        return getattr(self._end, name)

    def recv(self, size):
        data = self._end.recv(size)
        if b'["OK",' in data:
            self._ambush.spring(Moment.RELAY_CONFIRMS)
        if b'["EVENT","mentions",' in data:
            self._ambush.spring(Moment.RELAY_DELIVERS)
        return data


class TappedMint(JsonService):
    """Passes the being's requests on to a real mint."""

    def __init__(self, mint, ambush):
        super().__init__()
        self.issued = []  # (time, sats)
        self.fees = []  # in sats, of each swap
        self._mint, self._ambush = mint, ambush
        self._server.handle_error = lambda *_: None  # clients are killed on purpose

    def purse(self, sats=0):
        """Someone else's. It deals with the mint directly, and its tokens name the tap."""
        purse = self._mint.purse(sats)
        purse.mint.url = self.url
        return purse

    def serve(self, request):
        minting, swapping = request.path == "/v1/mint/bolt11", request.path == "/v1/swap"
        if minting and self._ambush.spring(Moment.MINT_ASKED) == LOSE_REQUEST:
            return None
        body = request.body if request.method == "POST" else None
        reply = requests.request(request.method, self._mint.url + request.path, json=body, timeout=120)
        if reply.ok and (minting or swapping):
            signed_sats = sum(signature["amount"] for signature in reply.json()["signatures"])
            if minting:
                self.issued.append((time.time(), signed_sats))
            else:
                self.fees.append(sum(proof["amount"] for proof in body["inputs"]) - signed_sats)
            if self._ambush.spring(Moment.MINT_SIGNED if minting else Moment.MINT_SWAPPED) == LOSE_REPLY:
                return None
        return reply.status_code, reply.content


class TappedNode(FakeRoutstr):
    """A Routstr node that sells the watched model's calls. It holds a call's worst case while that runs."""

    def __init__(self, tapped_mint, model, ambush):
        super().__init__(tapped_mint)
        self.refunds = {}  # token -> sats
        worst_sats = MAX_OUTPUT_TOKENS * _MSAT_PER_TOKEN / 1000
        self.sats_pricing |= {"prompt": 0, "completion": _MSAT_PER_TOKEN / 1000, "max_cost": worst_sats}
        self.btc_usd, self._model, self._ambush = BTC_USD, model, ambush
        self._server.handle_error = lambda *_: None

    def serve(self, request):
        if request.path == CHAT:
            return self._sell(
                self.keys[request.headers["Authorization"].removeprefix("Bearer ")], request.body
            )
        status, body = super().serve(request)
        moment = {CREATE: Moment.NODE_PAID, TOP_UP: Moment.NODE_PAID, REFUND: Moment.NODE_REFUNDED}
        if status == 200 and request.path == REFUND:
            self.refunds[body["token"]] = int(body["sats"])
        lost = status == 200 and self._ambush.spring(moment.get(request.path)) == LOSE_REPLY
        return None if lost else (status, body)

    def _sell(self, key, request):
        worst_msat = MAX_OUTPUT_TOKENS * _MSAT_PER_TOKEN
        with self.lock:
            call = self._model.hear(request)
            if key.balance < worst_msat:
                return 402, call.refuses(402).body
            key.balance -= worst_msat
            key.reserved += worst_msat
        raw = self._model.respond(call)
        msat = call.tokens * _MSAT_PER_TOKEN
        with self.lock:
            key.reserved -= worst_msat
            key.balance += worst_msat - msat
            key.total_spent += msat
        tells_cost = isinstance(raw.body, dict) and "usage" in raw.body
        return raw.status and (
            raw.status,
            raw.body,
            {"x-routstr-cost-msats": str(msat)} if tells_cost else {},
        )


class TappedNpubCash(FakeNpubCash):
    def __init__(self, mint, ambush):
        super().__init__(mint)
        self._ambush = ambush
        self._server.handle_error = lambda *_: None

    def serve(self, request):
        lost = request.path == QUOTES and self._ambush.spring(Moment.PAYMENTS_LISTED) == LOSE_REQUEST
        return None if lost else super().serve(request)
