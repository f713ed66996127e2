"""Policies against demonstrations: who is compared, what is measured, and what is written."""
