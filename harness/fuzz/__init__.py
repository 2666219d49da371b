"""`gpuvet fuzz`: the campaign, shrinking a failure, and writing it as C. See docs/fuzzing.md."""
