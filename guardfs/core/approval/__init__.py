"""Questions, grants, the broker that holds them, and the sockets that reach it."""
