"""The one way to a model: gate, call, debit."""
