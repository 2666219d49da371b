"""The subcommands of `gpuvet`, other than `run`. They parse, call and print."""
