"""The multi-agent particle envs, compiled: their specs, physics, observations and rewards."""
