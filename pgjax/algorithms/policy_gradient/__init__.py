"""Policy gradients without a bootstrapping critic."""
