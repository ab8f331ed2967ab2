"""The audit: the promises, checked against the records."""
