"""Defences: a stage between the ledger and any learner."""
