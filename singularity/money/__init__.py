"""The ledger, the budget, prices, the runway and its policy, wallets and zaps."""
