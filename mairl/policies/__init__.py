"""Networks, action distributions, the policy, and the files that hold policies."""
