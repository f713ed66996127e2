"""Results as users read them. Nothing here imports TensorFlow."""
