"""The parts of benchmark.py. Each has measure(seconds, turns), which gives Markdown."""
