"""A guard's life: prepare, start, supervise, end."""
