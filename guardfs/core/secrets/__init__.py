"""Stand-ins: the sandbox holds a look-alike of each token, and only that token's own hosts get the real one."""
