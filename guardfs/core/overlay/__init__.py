"""The FUSE overlay: a passthrough whose every change goes through one gate.

It differs from a plain folder in some small ways. `SEEK_HOLE` finds no holes, and `F_SETFL` cannot end appending.
Device files and set-id bits have no effect. A folder that may be read but not searched cannot be listed. Free space is
always that of the home, and other users' files appear to belong to `nobody`. A `bind`, `fchmod` or `futimens` that
waits for an answer can hold up other calls in its folder.
"""
