"""The database: schema, transactions, leases and the leased queue. All that is specific to SQLite."""
