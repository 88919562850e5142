"""The sandbox: its mount plan, bubblewrap, the exec gate and the terminal relay."""
