"""Records the states of a workspace, and takes it back to one of them. `history.History` is the way in."""
