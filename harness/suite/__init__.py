"""Which cases exist, and what each expects."""
