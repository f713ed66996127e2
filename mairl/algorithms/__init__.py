"""Losses and updates, as pure functions that read and write no files."""
