"""Readers of files of demonstrations and of tracks."""
