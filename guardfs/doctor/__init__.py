"""Checks whether this machine can run a guard, and says how to mend it."""
