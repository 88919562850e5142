"""Shows questions and history, and takes answers. No frontend holds a rule."""
