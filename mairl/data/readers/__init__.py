"""Readers of files of demonstrations."""
