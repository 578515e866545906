"""The problem, the contracts, and what every other part relies on."""
