"""Spans of time that many parts count in."""

DAY_SECS = 86400
