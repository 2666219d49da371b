"""Running and judging one case, gathering its evidence, and recovering the target afterwards."""
