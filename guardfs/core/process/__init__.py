"""Who is calling: the process tree, procfs and pending signals."""
