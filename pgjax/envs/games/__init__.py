"""Two-player games: their rules, opponents, and the environments made of both."""
