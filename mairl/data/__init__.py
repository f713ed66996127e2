"""Demonstrations, from a file to the episodes of an env. Nothing here imports TensorFlow."""
