"""Grids of runs on Dask: from a TOML file to jobs, to workers and back, and to comparisons."""
