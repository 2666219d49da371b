#include "step.cuh"
