"""Policy gradients with a bootstrapping critic."""
