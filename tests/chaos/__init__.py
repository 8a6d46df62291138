"""`make chaos`: real processes under seeded faults, checked against a ledger outside them."""
