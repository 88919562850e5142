"""The Python interface. Programs import its names from `guardfs`, and docs/python.md describes them."""
