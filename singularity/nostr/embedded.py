"""The embedded relay: `nostr-sdk`'s, on loopback, with storage."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nostr_sdk

_START_SECS = 30


@contextmanager
def serve_relay(port: int, storage: Path) -> Iterator[None]:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="embedded relay", daemon=True).start()
    relay = asyncio.run_coroutine_threadsafe(_start(port, storage), loop).result(_START_SECS)
    try:
        yield
    finally:
        relay.shutdown()
        loop.call_soon_threadsafe(loop.stop)


async def _start(port: int, storage: Path) -> Any:
    nostr_sdk.uniffi_set_event_loop(asyncio.get_running_loop())  # without it, storage requests hang
    limits = nostr_sdk.RateLimit(max_reqs=1000, notes_per_minute=10**7)
    builder = nostr_sdk.LocalRelayBuilder().addr("127.0.0.1").port(port).rate_limit(limits)
    relay = builder.database(await nostr_sdk.NostrLmdb.open(str(storage))).build()
    await relay.run()
    return relay
