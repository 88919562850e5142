"""The user service: its daemon and its systemd units."""
