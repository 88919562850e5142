"""The way out of an empty network namespace: each connection is judged, and then relayed by the guard."""
