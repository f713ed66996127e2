"""Tracks: the positions of agents over time, with no actions and no simulator."""
