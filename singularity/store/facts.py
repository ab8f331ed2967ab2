"""Small named values that outlive a process."""

from typing import TypeVar

import msgspec
from sqlalchemy import bindparam, select

from singularity.store.database import Tx, upsert
from singularity.store.schema.core import facts

T = TypeVar("T")

_READ = select(facts.c.value).where(facts.c.name == bindparam("fact"))
_WRITE = upsert(facts)


def get(tx: Tx, name: str, shape: type[T]) -> T | None:
    value = tx.scalar(_READ, fact=name)
    return None if value is None else msgspec.json.decode(value, type=shape)


def put(tx: Tx, name: str, value: object) -> None:
    tx.run(_WRITE, name=name, value=msgspec.json.encode(value).decode())


def forget(tx: Tx, name: str) -> None:
    tx.run(facts.delete().where(facts.c.name == name))
