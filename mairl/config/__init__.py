"""Parts, their options, and how defaults resolve. Nothing here imports TensorFlow."""
