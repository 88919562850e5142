"""Wires one guard together."""
