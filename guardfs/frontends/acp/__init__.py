"""Stands between an editor and an agent that speak the Agent Client Protocol, and asks questions in the editor."""
