"""External envs: those that step in Python, such as Gymnasium's and PettingZoo's."""
