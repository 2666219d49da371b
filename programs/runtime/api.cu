// The runtime API as applications use it: memory, launches, streams, symbols, graphs, errors and cudaDeviceReset.
#include "common.h"

#include <thread>
#include <vector>

typedef std::vector<uint32_t> Words;
const uint32_t N = 17001, BYTES = 4 * N, BLOCKS = (N + 255) / 256, CHAIN = 1100, FIRST_SALT = 0x5A17;

__device__ uint32_t salt = FIRST_SALT;
__constant__ uint32_t keys[4];

__host__ __device__ inline uint32_t stepped(uint32_t x, uint32_t key) {
    return (x ^ (x >> 15) ^ key) * 0x2C1B3C6Du + 1;
}

__global__ void step(uint32_t *x, uint32_t key) {
    const uint32_t at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < N) x[at] = stepped(x[at], key);
}

__global__ void step_by_symbols(uint32_t *x) {
    const uint32_t at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < N) x[at] = stepped(x[at], salt + keys[at % 4]);
}

// About 2 ms. The count of rounds ends it even on a device whose clock stands still.
__global__ void stall() {
    const long long start = clock64();
    for (int round = 0; round < 1000000 && clock64() - start < 4000000; round++) {}
}

#define LAUNCH(...) P2_CHECK(((__VA_ARGS__), cudaGetLastError()))

static uint64_t seed;
static bool emitting;
static long long wrong;

static Words input(uint64_t label) {
    Words words(N);
    for (uint32_t at = 0; at < N; at++) {
        const uint64_t x = (seed * 0xD1342543DE82EF95ull + (label << 32) + at) * 0x9E3779B97F4A7C15ull;
        words[at] = ((x ^ (x >> 29)) * 0xBF58476D1CE4E5B9ull) >> 32;
    }
    return words;
}

// The model of `step`, for the keys from 0 up to `steps`.
static Words after(Words words, uint32_t steps) {
    for (uint32_t key = 0; key < steps; key++)
        for (uint32_t &word : words) word = stepped(word, key);
    return words;
}

static Words after_symbols(Words words, uint32_t with_salt, const Words &with_keys) {
    for (uint32_t at = 0; at < N; at++) words[at] = stepped(words[at], with_salt + with_keys[at % 4]);
    return words;
}

// Prints the line for what the device gives, or with --emit for what the model does.
template <class Run> static void check(const char *name, const Words &expected, Run run) {
    const Words got = emitting ? expected : run();
    uint64_t digest = 0xCBF29CE484222325ull, bad = 0;
    for (size_t at = 0; at < got.size(); at++) {
        digest = (digest ^ (digest >> 32) ^ got[at]) * 0x100000001B3ull;
        if (got[at] != expected[at] && !bad++)
            fprintf(stderr, "%s: word %zu is %u, not %u\n", name, at, got[at], expected[at]);
    }
    printf("RESULT %s bad=%llu digest=%016llx\n", name, (unsigned long long)bad, (unsigned long long)digest);
    wrong += bad;
}

static uint32_t *upload(const Words &words) {
    uint32_t *x;
    P2_CHECK(cudaMalloc(&x, BYTES));
    P2_CHECK(cudaMemcpy(x, words.data(), BYTES, cudaMemcpyHostToDevice));
    return x;
}

static Words download_and_free(uint32_t *x) {
    Words words(N, 0xDEADBEEF);
    P2_CHECK(cudaMemcpy(words.data(), x, BYTES, cudaMemcpyDeviceToHost));
    P2_CHECK(cudaFree(x));
    return words;
}

static Words launches(const Words &in, uint32_t steps) {
    uint32_t *x = upload(in);
    for (uint32_t key = 0; key < steps; key++) LAUNCH(step<<<BLOCKS, 256>>>(x, key));
    return download_and_free(x);
}

// Fills the second of three rows, and copies the first over the third.
static Words rows(const Words &in) {
    const size_t width = BYTES / 3;
    size_t pitch;
    char *x;
    Words out(N, 0xDEADBEEF);
    P2_CHECK(cudaMallocPitch(&x, &pitch, width, 3));
    P2_CHECK(cudaMemcpy2D(x, pitch, in.data(), width, width, 3, cudaMemcpyHostToDevice));
    P2_CHECK(cudaMemset(x + pitch, 0x3C, width));
    P2_CHECK(cudaMemcpy(x + 2 * pitch, x, width, cudaMemcpyDeviceToDevice));
    P2_CHECK(cudaMemcpy2D(out.data(), width, x, pitch, width, 3, cudaMemcpyDeviceToHost));
    P2_CHECK(cudaFree(x));
    return out;
}

// A late upload and a step on one stream; a step, the download and a host function on another that waits for it.
static Words streams(const Words &in) {
    struct Seen {
        uint32_t *pinned;
        Words words;
    } seen = {nullptr, Words(N, 0xDEADBEEF)};
    const cudaHostFn_t look = [](void *p) { memcpy(((Seen *)p)->words.data(), ((Seen *)p)->pinned, BYTES); };
    cudaStream_t first, second;
    cudaEvent_t stepped_once;
    uint32_t *x;
    P2_CHECK(cudaMalloc(&x, BYTES));
    P2_CHECK(cudaMallocHost(&seen.pinned, BYTES));
    memcpy(seen.pinned, in.data(), BYTES);
    P2_CHECK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    P2_CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    P2_CHECK(cudaEventCreate(&stepped_once));
    LAUNCH(stall<<<1, 1, 0, first>>>());
    P2_CHECK(cudaMemcpyAsync(x, seen.pinned, BYTES, cudaMemcpyHostToDevice, first));
    LAUNCH(step<<<BLOCKS, 256, 0, first>>>(x, 0));
    P2_CHECK(cudaEventRecord(stepped_once, first));
    P2_CHECK(cudaStreamWaitEvent(second, stepped_once));
    LAUNCH(step<<<BLOCKS, 256, 0, second>>>(x, 1));
    P2_CHECK(cudaMemcpyAsync(seen.pinned, x, BYTES, cudaMemcpyDeviceToHost, second));
    P2_CHECK(cudaLaunchHostFunc(second, look, &seen));
    P2_CHECK(cudaStreamSynchronize(second));
    const Words out = seen.words;
    P2_CHECK(cudaEventDestroy(stepped_once));
    P2_CHECK(cudaStreamDestroy(first));
    P2_CHECK(cudaStreamDestroy(second));
    P2_CHECK(cudaFreeHost(seen.pinned));
    P2_CHECK(cudaFree(x));
    return out;
}

static Words graph(const Words &in) {
    uint32_t *x = upload(in);
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    P2_CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    for (uint32_t key = 0; key < 2; key++) LAUNCH(step<<<BLOCKS, 256, 0, cudaStreamPerThread>>>(x, key));
    P2_CHECK(cudaStreamEndCapture(cudaStreamPerThread, &captured));
    P2_CHECK(cudaGraphInstantiate(&executable, captured, 0));
    for (int replay = 0; replay < 2; replay++) P2_CHECK(cudaGraphLaunch(executable, cudaStreamPerThread));
    P2_CHECK(cudaDeviceSynchronize());
    P2_CHECK(cudaGraphExecDestroy(executable));
    P2_CHECK(cudaGraphDestroy(captured));
    return download_and_free(x);
}

static Words by_symbols(const Words &in) {
    uint32_t *x = upload(in);
    LAUNCH(step_by_symbols<<<BLOCKS, 256>>>(x));
    return download_and_free(x);
}

// A refusal is the last error until that is fetched, and then it is gone.
static Words refusals() {
    void *x;
    const auto codes = {cudaMalloc(&x, 1ull << 42), cudaPeekAtLastError(), cudaGetLastError(), cudaGetLastError(),
                        cudaSetDevice(1000), cudaGetLastError(), cudaDeviceSynchronize()};
    return Words(codes.begin(), codes.end());
}

static Words properties() {
    cudaDeviceProp device;
    size_t free_bytes, total;
    int multiprocessors;
    P2_CHECK(cudaGetDeviceProperties(&device, 0));
    P2_CHECK(cudaMemGetInfo(&free_bytes, &total));
    P2_CHECK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    return {device.totalGlobalMem == total, free_bytes <= total, device.multiProcessorCount == multiprocessors};
}

int main(int argc, char **argv) {
    emitting = p2_emit_mode(argc, argv);
    seed = getenv("GPUVET_SEED") ? strtoull(getenv("GPUVET_SEED"), NULL, 10) : 0;
    if (!emitting) P2_CHECK(cudaSetDevice(0));
    const Words new_keys = input(0);
    Words copied = input(3);
    memset(&copied[N / 3], 0x3C, BYTES / 3);
    memcpy(&copied[2 * N / 3], &copied[0], BYTES / 3);

    check("properties", {1, 1, 1}, properties);
    check("copies", input(1), [] { return launches(input(1), 0); });
    check("launches", after(input(2), CHAIN), [] { return launches(input(2), CHAIN); });
    check("pitched_rows", copied, [] { return rows(input(3)); });
    check("streams", after(input(4), 2), [] { return streams(input(4)); });
    check("graph", after(after(input(5), 2), 2), [] { return graph(input(5)); });
    check("symbols", after_symbols(input(6), new_keys[4], new_keys), [&] {
        P2_CHECK(cudaMemcpyToSymbol(keys, new_keys.data(), sizeof keys));
        P2_CHECK(cudaMemcpyToSymbol(salt, &new_keys[4], sizeof salt));
        return by_symbols(input(6));
    });
    check("other_thread", after(input(7), 3), [] {
        Words out;
        std::thread([&] { out = launches(input(7), 3); }).join();
        return out;
    });
    const uint32_t no_memory = cudaErrorMemoryAllocation, no_device = cudaErrorInvalidDevice;
    check("refusals", {no_memory, no_memory, no_memory, 0, no_device, no_device, 0}, refusals);
    check("memory_after_reset", {cudaErrorInvalidValue}, [] {
        uint32_t *x = upload(input(8));
        LAUNCH(stall<<<1, 1>>>());
        P2_CHECK(cudaDeviceReset());
        P2_CHECK(cudaSetDevice(0));
        cudaFree(x);
        return Words{(uint32_t)cudaGetLastError()};
    });
    check("symbols_after_reset", after_symbols(input(9), FIRST_SALT, Words(4)), [] { return by_symbols(input(9)); });
    return p2_status(wrong);
}
