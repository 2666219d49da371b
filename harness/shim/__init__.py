"""Libraries that stand in front of a target's libcuda, generated from the table of its functions."""
