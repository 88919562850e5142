"""What a run did, worked out from the history and the log. `build.review_of` makes the value in `model.py`."""
