#include "faulting.cuh"
#include "step.cuh"
