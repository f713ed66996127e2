"""Measuring and showing a policy on tracks."""
