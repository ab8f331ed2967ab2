"""A being on the real tree that lives off a real mint, a fake npub.cash and a fake Routstr node."""

import re
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.support.client import Client
from tests.support.npubcash import FakeNpubCash
from tests.support.price_feed import FakePriceFeed
from tests.support.routstr import FakeRoutstr
from tests.support.tree import LiveBeing
from tests.support.waiting import eventually


@dataclass
class Circle:
    borg: LiveBeing
    node: FakeRoutstr
    provider: FakeNpubCash
    stranger: Client

    def replies(self, message):
        return self.stranger.replies_to(message, self.borg.pubkey)

    def price_told_for(self, message):
        notice = self.stranger.await_reply(message, self.borg.pubkey)
        return int(re.search(r"(\d+) sats?", notice.content)[1])

    def zap_for(self, message, sats, **options):
        """Zap, and wait for the answer."""
        self.provider.zap(self.stranger.keys, self.borg.pubkey, sats, **options)
        return eventually(
            lambda: [r for r in self.replies(message) if r.content.startswith("re: ")], pause_secs=0.1
        )


@contextmanager
def circle(folder, mint, **settings):
    """Each stranger has one free answer. The heartbeat sleeps so long that only a zap can wake it in time."""
    with ExitStack() as stack:
        node, provider, feed = map(
            stack.enter_context, (FakeRoutstr(mint), FakeNpubCash(mint), FakePriceFeed())
        )
        settings |= {"wallet": "builtin", "mint_url": mint.url, "btc_usd_url": feed.spot_url}
        settings = {"free_replies_per_day": 1, "heartbeat_secs": 600} | settings
        settings |= node.settings | provider.settings
        borg = stack.enter_context(LiveBeing(folder, **settings)).up()
        provider.relay_url = borg.relay_url
        eventually(borg.home.policy_json.exists)
        yield Circle(borg, node, provider, stack.enter_context(Client(borg.relay_url)))
