"""All that must be right for nothing to land or leave unapproved, and nothing else."""
