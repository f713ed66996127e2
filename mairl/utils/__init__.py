"""Helpers that know nothing of envs."""
