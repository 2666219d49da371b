#include "pattern.cuh"
