"""The read-only page on loopback, with its metrics and health check."""
