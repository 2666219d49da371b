#include "octaves.cuh"
#include "step.cuh"
