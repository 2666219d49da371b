"""The driver calls, one file an area."""
