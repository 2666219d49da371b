#include "graphs.cuh"
