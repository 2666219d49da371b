pytest_plugins = ["gpuvet.plugin"]
