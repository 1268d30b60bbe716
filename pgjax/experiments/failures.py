"""The error for runs that raised one. The command line imports it, so this file loads no JAX."""


class RunError(RuntimeError):
    """Code inside a run, such as a simulator's callback, raised an exception."""
