"""The Cashu ecash protocol alone: no network, no database."""
