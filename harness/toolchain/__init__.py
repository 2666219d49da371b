"""The host's compilers, their cache, and whether they fit a target."""
