"""HTTP over a socket that we open ourselves: a Unix socket, or one to a vetted address."""

import socket
from collections.abc import Callable

from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import NewConnectionError

from singularity.clients.http import Http

Dial = Callable[[str, int], socket.socket]


def dial_with(http: Http, dial: Dial) -> Http:
    """Make every connection of `http` through `dial`. TLS still checks the URL's host name."""

    class Plain(HTTPConnection):
        def _new_conn(self) -> socket.socket:
            try:
                return dial(self.host, self.port)
            except OSError as error:
                raise NewConnectionError(self, str(error)) from error

    class Secure(Plain, HTTPSConnection):
        pass

    class PlainPool(HTTPConnectionPool):
        ConnectionCls = Plain

    class SecurePool(HTTPSConnectionPool):
        ConnectionCls = Secure

    adapter = HTTPAdapter()
    adapter.poolmanager.pool_classes_by_scheme = {"http": PlainPool, "https": SecurePool}
    http.session.trust_env = False  # a proxy would do its own dialing
    http.session.mount("http://", adapter)
    http.session.mount("https://", adapter)
    return http
