"""What a sound device must produce. numpy only, no CUDA."""
