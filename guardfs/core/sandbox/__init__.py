"""The sandbox: its mount plan, bubblewrap and its first process."""
