"""Training on many cores and many machines."""
