"""`guardfs run`: a guard around one command."""
