"""All that runs beside the GPU. Needs Python 3.10+, numpy and cuda-bindings, nothing else."""
