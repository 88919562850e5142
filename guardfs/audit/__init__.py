"""The record: the log, the watcher for escapes, and undo."""
