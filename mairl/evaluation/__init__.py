"""Measuring policies and showing them."""
