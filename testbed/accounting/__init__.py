"""The ledger and the judge. They take plain arguments, so any training loop can hold them."""
