"""How fast `ledger serve` is, and whether it loses anything. docs/measurements.md has the method."""
