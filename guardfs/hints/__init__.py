"""Guesses about what programs mean. They reach the overlay only through its `Hints`."""
