"""Ways to gather and keep experience: rollouts, whole episodes, replay, populations."""
