"""The mairl command."""

from mairl.cli.command import main

__all__ = ["main"]
