"""What the built-in heartbeat steps do."""
