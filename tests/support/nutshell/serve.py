"""Runs in Nutshell's own venv: the real mint, plus two routes through which tests steer it."""

import uvicorn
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


uvicorn.run(app, host="127.0.0.1", port=settings.mint_listen_port, log_level="warning")
