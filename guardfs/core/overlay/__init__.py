"""The FUSE overlay: a passthrough whose every change goes through one gate."""
