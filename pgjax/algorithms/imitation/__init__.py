"""Learning from demonstrations, or from an expert who can be asked."""
