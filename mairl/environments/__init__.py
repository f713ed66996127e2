"""Describing, building and stepping envs."""
