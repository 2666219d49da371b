"""The target's half of `gpuvet diagnose`: a case's calls as a script, and a reproducer's calls through the faults."""
