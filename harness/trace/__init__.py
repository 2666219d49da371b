"""Tracing any command on a target, and finding where two traces part."""
