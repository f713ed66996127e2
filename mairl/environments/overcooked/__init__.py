"""Overcooked, with the rules under which people played it for Carroll et al. (2019)."""
