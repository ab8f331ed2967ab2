"""Read-only views of the being."""
