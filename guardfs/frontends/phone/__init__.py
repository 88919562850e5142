"""Questions on a phone, through an ntfy server."""
