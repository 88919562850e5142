"""Finds the hosts that need no question because the person chose them: package registries and git remotes."""
