"""Learning from a fixed data set, without acting."""
