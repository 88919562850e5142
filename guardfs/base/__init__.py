"""What every other package stands on. Standard library only, and quick to import."""
