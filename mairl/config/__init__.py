"""Options, presets, and the tables of methods and searches. Nothing here imports TensorFlow."""
