"""The gradient learner."""
