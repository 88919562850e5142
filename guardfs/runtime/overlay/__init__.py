"""Serves the overlay for a guard, with the parts that make it fast and convenient. The core gives each verdict."""
