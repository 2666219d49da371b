"""The built-in suite: one folder an area, each program a .py beside its .cu."""
