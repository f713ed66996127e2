"""Graph helpers, networks and the policy."""
