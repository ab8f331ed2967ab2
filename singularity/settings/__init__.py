"""The operator's settings: one validated object, read once and passed in."""
