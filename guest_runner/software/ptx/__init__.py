"""The PTX interpreter: each thread of a launch is one lane of a numpy array."""
