"""A seeded job: steps of gradient descent on two layers."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # so that several can share the GPU

import jax
from jax import numpy as jnp

x, *weights = (jax.random.normal(jax.random.key(seed), (256, 256)) / 16 for seed in range(3))
gradient = jax.jit(jax.grad(lambda both: ((jnp.tanh(x @ both[0]) @ both[1] - x) ** 2).mean()))
for _ in range(10):
    weights = [each - slope for each, slope in zip(weights, gradient(weights), strict=True)]
print(float(weights[0].sum()))
