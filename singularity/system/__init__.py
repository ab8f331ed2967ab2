"""Plumbing for processes that may be killed at any moment: locks, wake-up, deadlines, atomic files."""
