"""The parts of benchmark.py. Each has measure(seconds, turns), which gives Markdown.

Unlike the studies, they may use mairl's internals, so as to time one kernel alone.
"""
