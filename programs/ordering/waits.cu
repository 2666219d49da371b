#include "slow_step.cuh"
