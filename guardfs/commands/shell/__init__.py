"""Turns shell text into a tree, and its words into values. Nothing here runs anything."""
