"""Reports. Each is a pure function of journals."""
