"""Runs in Nutshell's own venv: the real mint, with two routes for tests to steer it, and two shortcuts."""

# ruff: noqa: E402
import gc
import sys

gc.disable()  # its imports make many objects and no garbage

import aiosqlite
import uvicorn
from bitstring import BitArray
from cashu.core.base import Unit
from cashu.core.settings import settings
from cashu.mint.app import app
from cashu.mint.startup import ledger


@app.post("/test/settings")
async def change_settings(changes: dict):
    before = {name: getattr(settings, name) for name in changes}
    for name, value in changes.items():
        setattr(settings, name, value)
    return before


@app.post("/test/rotate")
async def rotate():
    await ledger.rotate_next_keyset(Unit.sat, input_fee_ppk=settings.mint_input_fee_ppk)


def words_to_bits(words):
    return BitArray(bin="".join(f"{word:05b}" for word in words))


def bits_to_words(bits):
    text = bits.bin
    return [int(text[start : start + 5], 2) for start in range(0, len(text), 5)]


# The invoice library's own two conversions take half of the mint's time.
sys.modules["bolt11.decode"].u5_to_bitarray = words_to_bits
sys.modules["bolt11.encode"].bitarray_to_u5 = bits_to_words

on_its_thread = aiosqlite.Connection._execute


async def execute(connection, function, *arguments, **options):
    """A query that no other can block need not cross to a thread and back."""
    if ledger.db.engine.pool.checkedout() == 1:
        return function(*arguments, **options)
    return await on_its_thread(connection, function, *arguments, **options)


aiosqlite.Connection._execute = execute

gc.freeze()
gc.set_threshold(50_000)
gc.enable()
uvicorn.run(app, host="127.0.0.1", port=settings.mint_listen_port, log_level="warning")
