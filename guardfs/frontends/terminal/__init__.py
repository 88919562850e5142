"""Questions in a terminal, alone or over a running program."""
