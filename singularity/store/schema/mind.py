"""What the being's tools did."""

from sqlalchemy import Boolean, Column, Double, Index, Integer, Table, Text

from singularity.store.schema.base import metadata, required, serial_id

# One with an effect is recorded before it runs: started -> ok, error or indeterminate.
tool_calls = Table(
    "tool_calls",
    metadata,
    serial_id(),
    required("at", Double),
    required("work", Text),  # an inbox item's `message_id`, or `cycle:N`
    required("thought", Integer),  # the fence of the inference lease: it tells one attempt from the next
    required("scope", Text),
    required("in_cycle", Boolean),
    required("tool", Text),
    required("arguments_sha256", Text),
    required("status", Text),
    Column("result", Text),  # kept for those with an effect, which a later attempt must not repeat
    Index("tool_calls_work", "work"),
    Index("tool_calls_status", "status"),
    Index("tool_calls_in_cycle", "in_cycle"),
    Index("tool_calls_at", "at"),
)
