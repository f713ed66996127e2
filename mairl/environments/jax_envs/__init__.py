"""Envs that are written in JAX, compiled into the rollout. Only `names` loads without JAX."""
