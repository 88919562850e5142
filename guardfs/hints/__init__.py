"""Guesses about what programs mean, and the wording of questions. A hint never drops a question."""
