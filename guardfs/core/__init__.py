"""Judges each write, read and connection of the sandbox, and holds it back until it is allowed or approved."""
