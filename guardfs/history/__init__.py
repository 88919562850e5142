"""What runs changed, and taking it back. Checkpoints and approved changes share one store."""
