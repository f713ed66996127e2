"""Grids of runs on Dask: from a TOML file to jobs, to workers and back, and to their tables."""

from mairl.sweeps.command import sweep

__all__ = ["sweep"]
