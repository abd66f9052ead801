"""Why: past states, explanations and verification, from the ledger alone."""
