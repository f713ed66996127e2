"""Files on disk. Nothing here imports TensorFlow."""
