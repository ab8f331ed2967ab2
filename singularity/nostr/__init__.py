"""The Nostr protocol alone: events, keys, relay connections. Knows nothing of the being."""
