"""Learners: reinforcement learning from whatever reward an algorithm gives them."""
