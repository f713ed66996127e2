"""Emitters: the ways to propose members. Each has a row in config/searches.py."""
