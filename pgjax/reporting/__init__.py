"""What people look at: the report of a sweep, and animations of agents."""
