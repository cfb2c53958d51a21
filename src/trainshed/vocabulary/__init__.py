"""The words that every layer shares: specs, plans, events, failures and the contract. No I/O."""
