"""Searching a policy's weights by their fitness, with no gradient."""
