"""Reads command lines and argument lists, and says which need a question. Only `disk` does I/O."""
