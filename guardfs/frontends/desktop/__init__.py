"""Questions as desktop notifications."""
