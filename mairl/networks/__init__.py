"""The networks of actors, critics, discriminators and evolution.

Their shapes are known without TensorFlow, which each function imports when it is applied.
"""
