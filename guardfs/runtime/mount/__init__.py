"""`guardfs mount`: a guard for a sandbox that someone else starts."""
