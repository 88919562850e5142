"""Drafts: the layers that hold a run's writes, what they change, and accepting or discarding that."""
