"""Reading: every kind of input as a `Slide`."""
