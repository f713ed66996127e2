"""Envs that step in Python, as one protocol, many at once. Nothing here imports TensorFlow."""
