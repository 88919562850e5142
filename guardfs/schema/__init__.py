"""Reads policy files: their shape, their limits and their error messages. What a rule means is in `core.policy`."""
