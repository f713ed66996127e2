"""Environments as batched TensorFlow functions."""
