"""`guardfs web`: a local page that shows questions, runs, changes and grants, and can act on them."""
