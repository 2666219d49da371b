#include "faulting.cuh"
