"""What the tests of income kill. The server that forks the victims imports this, and so spares each of
them the imports that the product puts off until they are needed."""

import singularity.clients.npubcash
import singularity.inference.paying.node_payer
import singularity.money.listing  # noqa: F401
from singularity.inference.paying.consolidation import consolidate
from singularity.money.income import claim
from tests.support.income import ask

__all__ = ["ask", "claim", "consolidate"]
