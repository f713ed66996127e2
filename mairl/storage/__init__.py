"""Archives and run folders. Nothing here imports TensorFlow."""
