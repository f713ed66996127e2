"""A gradient run from start to finish."""
