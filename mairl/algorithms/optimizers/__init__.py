"""Optimizers of a group's networks."""
