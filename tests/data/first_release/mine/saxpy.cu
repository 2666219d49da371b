__global__ void saxpy(const float *x, float *y, int n) {
    if (thread_index() < n) y[thread_index()] += 2 * x[thread_index()];
}
