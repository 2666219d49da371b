"""Proof that the suite catches faults."""
