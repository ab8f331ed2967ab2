"""The first schema, spelt out so that it stays as it is when `store/schema/` moves on. Money is text."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("trouble", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("messaged_at", sa.Double()),
        sa.Column("commanded_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_trouble", "alerts", ["trouble"], unique=True)
    op.create_table(
        "author_credits",
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("paid_msat", sa.BigInteger(), nullable=False),
        sa.Column("used_msat", sa.BigInteger(), nullable=False),
        sa.Column("cost_msat", sa.BigInteger(), nullable=False),
        sa.Column("covered", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("author"),
    )
    op.create_table(
        "authors",
        sa.Column("pubkey", sa.Text(), nullable=False),
        sa.Column("fetched_at", sa.Double(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("is_bot", sa.Boolean(), nullable=False),
        sa.Column("read_relays", sa.JSON(), nullable=False),
        sa.Column("private_relays", sa.JSON(), nullable=False),
        sa.Column("versions", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("pubkey"),
    )
    op.create_table(
        "being",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("pubkey", sa.Text(), nullable=False),
        sa.Column("npub", sa.Text(), nullable=False),
        sa.Column("born_at", sa.Double(), nullable=False),
        sa.Column("cycle", sa.Integer(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("exhausted", sa.Boolean(), nullable=False),
        sa.Column("starting", sa.Text(), nullable=False),
        sa.Column("earned", sa.Text(), nullable=False),
        sa.Column("api_spent", sa.Text(), nullable=False),
        sa.Column("instance_spent", sa.Text(), nullable=False),
        sa.Column("other_spent", sa.Text(), nullable=False),
        sa.Column("withdrawn", sa.Text(), nullable=False),
        sa.Column("prepaid_spent", sa.Text(), nullable=False),
        sa.Column("credited", sa.Text(), nullable=False),
        sa.Column("total_tokens", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "call_sats",
        sa.Column("call_id", sa.BigInteger(), nullable=False),
        sa.Column("payee", sa.Text(), nullable=False),
        sa.Column("msat", sa.BigInteger()),
        sa.Column("bookings", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("call_id"),
    )
    op.create_index("call_sats_unheard", "call_sats", ["payee", "msat"])
    op.create_table(
        "calls",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("inbox_id", sa.BigInteger()),
        sa.Column("prepaid", sa.Boolean(), nullable=False),
        sa.Column("balance_before_usd", sa.Text(), nullable=False),
        sa.Column("estimate_usd", sa.Text(), nullable=False),
        sa.Column("cost_usd", sa.Text(), nullable=False),
        sa.Column("instance_usd", sa.Text(), nullable=False),
        sa.Column("request_id", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("calls_inbox", "calls", ["inbox_id"])
    op.create_index("calls_request", "calls", ["request_id"])
    op.create_index("calls_state", "calls", ["state"])
    op.create_table(
        "credit_grants",
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("msat", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("source_id"),
    )
    op.create_table(
        "cursors",
        sa.Column("relay", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("relay", "name"),
    )
    op.create_table(
        "deletions",
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("event_id", "author"),
    )
    op.create_table(
        "embeddings",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("embeddings_content", "embeddings", ["digest", "model"], unique=True)
    op.create_table(
        "facts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "inbox",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("written_at", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("fence", sa.Integer(), server_default="0", nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("lease_until", sa.Double()),
        sa.Column("reason", sa.Text()),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("trusted", sa.Boolean(), nullable=False),
        sa.Column("event", sa.Text()),
        sa.Column("relay", sa.Text()),
        sa.Column("reply_id", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("inbox_author", "inbox", ["author", "state", "thread"])
    op.create_index("inbox_message", "inbox", ["message_id"], unique=True)
    op.create_index("inbox_queue", "inbox", ["state", "priority", "written_at"])
    op.create_index("inbox_reply", "inbox", ["reply_id"], sqlite_where=sa.text("reply_id IS NOT NULL"))
    op.create_table(
        "incidents",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("probe_at", sa.Double(), nullable=False),
        sa.Column("closed_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("incidents_open", "incidents", ["closed_at", "subject"])
    op.create_table(
        "ingress",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("written_at", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("fence", sa.Integer(), server_default="0", nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("lease_until", sa.Double()),
        sa.Column("reason", sa.Text()),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column("seen_on", sa.JSON(), nullable=False),
        sa.Column("event", sa.Text()),
        sa.Column("message_id", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ingress_queue", "ingress", ["state", "priority", "written_at"])
    op.create_index(
        "ingress_rumor", "ingress", ["message_id"], sqlite_where=sa.text("message_id IS NOT NULL")
    )
    op.create_index("ingress_source", "ingress", ["source_id", "channel"], unique=True)
    op.create_table(
        "journal",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("fence", sa.Integer(), nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("lease_until", sa.Double()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "ledger",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("amount_usd", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("prepaid", sa.Boolean(), nullable=False),
        sa.Column("by_operator", sa.Boolean(), nullable=False),
        sa.Column("spent_before_usd", sa.Text(), nullable=False),
        sa.Column("prepaid_before_usd", sa.Text(), nullable=False),
        sa.Column("earned_before_usd", sa.Text(), nullable=False),
        sa.Column("credited_before_usd", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ledger_at", "ledger", ["at"])
    op.create_index("ledger_source", "ledger", ["source", "source_id"], unique=True)
    op.create_table(
        "modes",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("previous", sa.Text()),
        sa.Column("runway_days", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "node_accounts",
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("key", sa.Text()),
        sa.Column("credit_msat", sa.BigInteger(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("url"),
    )
    op.create_table(
        "node_transfers",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("operation_id", sa.Text(), nullable=False),
        sa.Column("sats", sa.BigInteger(), nullable=False),
        sa.Column("before_msat", sa.BigInteger(), nullable=False),
        sa.Column("token", sa.Text()),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("node_transfers_open", "node_transfers", ["finished_at", "url"])
    op.create_table(
        "notes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("written_at", sa.Double(), nullable=False),
        sa.Column("kept_at", sa.Double(), nullable=False),
        sa.Column("parent_id", sa.Text()),
        sa.Column("tags_us", sa.Boolean(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("notes_author", "notes", ["author", "written_at"])
    op.create_index("notes_kept", "notes", ["kept_at"])
    op.create_index("notes_parent", "notes", ["parent_id"])
    op.create_index("notes_scope", "notes", ["scope", "written_at"])
    op.create_table(
        "outbox",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("written_at", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("fence", sa.Integer(), server_default="0", nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("lease_until", sa.Double()),
        sa.Column("reason", sa.Text()),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("recipient", sa.Text()),
        sa.Column("relays", sa.JSON()),
        sa.Column("rumor", sa.Text()),
        sa.Column("inbox_id", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("outbox_event", "outbox", ["event_id"], unique=True)
    op.create_index("outbox_queue", "outbox", ["state", "priority", "written_at"])
    op.create_table(
        "pages",
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("area", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("folded_name", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("stamp", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("path"),
    )
    op.create_index("pages_name", "pages", ["area", "folded_name"])
    op.create_table(
        "passages",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("area", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("refusals", sa.Integer(), server_default="0", nullable=False),
        sa.Column("heading", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("passages_area", "passages", ["id", "area"])
    op.create_index("passages_digest", "passages", ["digest", "area"])
    op.create_index("passages_path", "passages", ["path"])
    op.create_table(
        "price_notices",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("price_sats", sa.BigInteger(), nullable=False),
        sa.Column("standing", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("price_notices_at", "price_notices", ["at"])
    op.create_index("price_notices_author", "price_notices", ["author", "standing"])
    op.create_table(
        "quotes",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("mint_url", sa.Text(), nullable=False),
        sa.Column("quote_id", sa.Text()),
        sa.Column("invoice", sa.Text(), nullable=False),
        sa.Column("paid_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.Column("sats", sa.BigInteger()),
        sa.Column("payer", sa.Text()),
        sa.Column("receipt_id", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("quotes_invoice", "quotes", ["invoice"])
    op.create_index("quotes_state", "quotes", ["state", "paid_at"])
    op.create_table(
        "receipts",
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("relay", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("inbox_id", sa.BigInteger()),
        sa.PrimaryKeyConstraint("event_id"),
    )
    op.create_index("receipts_inbox", "receipts", ["inbox_id"])
    op.create_table(
        "refusals",
        sa.Column("relay", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("times", sa.BigInteger(), nullable=False),
        sa.Column("last_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("relay", "reason"),
    )
    op.create_table(
        "runway_history",
        sa.Column("span_start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("runway_days", sa.Double()),
        sa.Column("remaining_usd", sa.Text(), nullable=False),
        sa.Column("reserves_usd", sa.Text(), nullable=False),
        sa.Column("daily_spend_usd", sa.Text(), nullable=False),
        sa.Column("held_msat", sa.BigInteger()),
        sa.PrimaryKeyConstraint("span_start"),
    )
    op.create_table(
        "sat_movements",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("from_pocket", sa.Text(), nullable=False),
        sa.Column("to_pocket", sa.Text(), nullable=False),
        sa.Column("msat", sa.BigInteger(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("undoes", sa.Text()),
        sa.Column("wallet_msat", sa.BigInteger(), nullable=False),
        sa.Column("provider_msat", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("sat_movements_name", "sat_movements", ["name"], unique=True)
    op.create_table(
        "stranger_thoughts",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("inbox_id", sa.BigInteger(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("prepaid", sa.Boolean(), nullable=False),
        sa.Column("known_since", sa.Double()),
        sa.Column("recent", sa.Boolean(), nullable=False),
        sa.Column("counted", sa.Boolean(), nullable=False),
        sa.Column("after_call_id", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Text()),
        sa.Column("author_replies_before", sa.BigInteger(), nullable=False),
        sa.Column("replies_before", sa.BigInteger(), nullable=False),
        sa.Column("spent_before_usd", sa.Text(), nullable=False),
        sa.Column("recent_replies_before", sa.BigInteger(), nullable=False),
        sa.Column("recent_spent_before_usd", sa.Text(), nullable=False),
        sa.Column("newcomer_replies_before", sa.BigInteger(), nullable=False),
        sa.Column("newcomer_spent_before_usd", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("stranger_thoughts_at", "stranger_thoughts", ["at"])
    op.create_index("stranger_thoughts_author", "stranger_thoughts", ["author", "at"])
    op.create_index("stranger_thoughts_inbox", "stranger_thoughts", ["inbox_id"])
    op.create_table(
        "tombstones",
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.PrimaryKeyConstraint("source_id", "channel"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tool_calls",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("work", sa.Text(), nullable=False),
        sa.Column("thought", sa.Integer(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("in_cycle", sa.Boolean(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("arguments_sha256", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("result", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("tool_calls_at", "tool_calls", ["at"])
    op.create_index("tool_calls_in_cycle", "tool_calls", ["in_cycle"])
    op.create_index("tool_calls_status", "tool_calls", ["status"])
    op.create_index("tool_calls_work", "tool_calls", ["work"])
    op.create_table(
        "wallet_counters",
        sa.Column("keyset_id", sa.Text(), nullable=False),
        sa.Column("mint_url", sa.Text(), nullable=False),
        sa.Column("counter", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("keyset_id"),
    )
    op.create_table(
        "wallet_operations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("mint_url", sa.Text(), nullable=False),
        sa.Column("sats", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("fee_sats", sa.BigInteger(), nullable=False),
        sa.Column("most_sats", sa.BigInteger(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text()),
        sa.Column("failure", sa.Text()),
        sa.Column("problem", sa.Text()),
        sa.Column("invoice", sa.Text()),
        sa.Column("token", sa.Text()),
        sa.Column("preimage", sa.Text()),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double()),
        sa.Column("plan", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("wallet_operations_finished", "wallet_operations", ["finished_at"])
    op.create_index("wallet_operations_reference", "wallet_operations", ["reference"])
    op.create_table(
        "wallet_proofs",
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("mint_url", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("proof", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("operation_id", sa.Text()),
        sa.PrimaryKeyConstraint("secret"),
    )
    op.create_index("wallet_proofs_state", "wallet_proofs", ["state", "mint_url"])
    op.create_table(
        "sat_values",
        sa.Column("movement_id", sa.BigInteger(), nullable=False),
        sa.Column("usd", sa.Text(), nullable=False),
        sa.Column("held_msat", sa.BigInteger(), nullable=False),
        sa.Column("held_usd", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["movement_id"],
            ["sat_movements.id"],
        ),
        sa.PrimaryKeyConstraint("movement_id"),
    )
    op.execute(
        "CREATE VIRTUAL TABLE passage_words "
        "USING fts5(heading, text, tokenize = 'porter unicode61 remove_diacritics 2')"
    )
