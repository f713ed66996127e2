"""Envs that step in Python: one protocol for them, and many copies at once."""
