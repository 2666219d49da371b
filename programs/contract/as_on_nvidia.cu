#include "../ordering/slow_step.cuh"
