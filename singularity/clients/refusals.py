"""A money service's own word that it did not do what we asked."""

import re

from singularity.clients.errors import ServiceError


class Refused(ServiceError):
    """The request arrived and was turned down. Services refuse half-done work too, so still look."""

    def __init__(self, host: str, reason: object, code: int = 0) -> None:
        super().__init__(f"{host} refused: {scrubbed(reason)}")
        self.code = code


def scrubbed(reason: object) -> str:
    """A service's words as one short line, less anything long enough to be a token, key or quote id."""
    words = "".join(c if c.isprintable() else " " for c in str(reason)[:2000]).split()
    return re.sub(r"\S{20,}", "…", " ".join(words))[:200]
