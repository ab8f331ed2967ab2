"""Stateless HTTP clients for outside services."""
