"""What several areas share. Only these modules may use the runner's private names."""
