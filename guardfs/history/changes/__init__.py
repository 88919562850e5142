"""Keeps copies of what approved changes replace, and puts them back."""
