"""A policy acting in an env."""
