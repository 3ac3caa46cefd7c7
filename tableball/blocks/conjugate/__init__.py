"""Variables whose conditional density is in an exponential family."""
