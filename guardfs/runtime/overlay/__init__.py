"""Serves the overlay for a guard, with the parts that make it fast and convenient. None of them decides anything."""
