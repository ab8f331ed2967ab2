"""Alembic's entry point. `store.migrate` supplies the connection, inside its own transaction."""

from alembic import context

connection = context.config.attributes["connection"]
# Shown a transaction in progress, Alembic leaves the commit to its owner.
if not connection.in_transaction():
    connection.begin()
context.configure(connection=connection)
context.run_migrations()
