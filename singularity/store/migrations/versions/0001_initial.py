"""The first schema."""

import importlib
import pkgutil

from alembic import op

from singularity.store import schema
from singularity.store.schema.base import metadata

revision = "0001"
down_revision = None


def upgrade() -> None:
    for module in pkgutil.iter_modules(schema.__path__):
        importlib.import_module(f"{schema.__name__}.{module.name}")
    metadata.create_all(op.get_bind())
