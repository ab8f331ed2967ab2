"""A loopback port that refuses every connection, because we hold it and never listen."""

import socket

_held = socket.socket()
_held.bind(("127.0.0.1", 0))

DEAD_HOST = f"127.0.0.1:{_held.getsockname()[1]}"
DEAD_RELAY, DEAD_URL = f"ws://{DEAD_HOST}", f"http://{DEAD_HOST}"
