"""The `pgjax` command. Nothing here imports JAX until a command runs, so help is instant."""
