"""Going back to the target to explain a failure, and writing calls as C."""
