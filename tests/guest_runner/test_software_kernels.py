"""Kernels compiled by NVRTC give the right values on the software device, and broken ones are reported."""

import ctypes
import functools

import numpy as np
import pytest

from bad_calls import compile_ptx, ok
from gpuvet.guest_runner.errors import Skip
from gpuvet.guest_runner.software import SoftwareDriver


class Device:
    """The least that is needed to run kernels: `K` declares one, and `I` is the thread's index in the grid."""

    PRELUDE = '#define K extern "C" __global__ void\n#define I (blockIdx.x * blockDim.x + threadIdx.x)\n'
    compile = staticmethod(functools.cache(compile_ptx))

    def __init__(self, source=""):
        self.driver = SoftwareDriver()
        ok(self.driver.cuInit(0))
        ok(self.driver.cuCtxSetCurrent(ok(self.driver.cuDevicePrimaryCtxRetain(0))))
        self.module = ok(self.driver.cuModuleLoadData(self.compile(self.PRELUDE + source)))

    def upload(self, array):
        pointer = int(ok(self.driver.cuMemAlloc(array.nbytes)))
        ok(self.driver.cuMemcpyHtoD(pointer, array.ctypes.data, array.nbytes))
        return pointer

    def download(self, pointer, count, dtype="i4"):
        array = np.empty(count, dtype)
        ok(self.driver.cuMemcpyDtoH(array.ctypes.data, pointer, array.nbytes))
        return array

    def launch(self, name, grid, block, *arguments, shared=0, stream=0):
        values = [np.array(each, np.uint64 if isinstance(each, int) else None) for each in arguments]
        table = (ctypes.c_void_p * len(values))(*[value.ctypes.data for value in values])
        shape = [size for each in (grid, block) for size in [*np.atleast_1d(each).tolist(), 1, 1][:3]]
        function = ok(self.driver.cuModuleGetFunction(self.module, name.encode()))
        ok(self.driver.cuLaunchKernel(function, *shape, shared, stream, ctypes.addressof(table), 0))

    def run(self, name, grid, block, *arguments, shared=0):
        """Arrays go to the device, and are updated from it afterwards."""
        passed = [self.upload(each) if isinstance(each, np.ndarray) else each for each in arguments]
        self.launch(name, grid, block, *passed, shared=shared)
        status = self.driver.cuCtxSynchronize()[0]
        for array, pointer in zip(arguments, passed, strict=True):
            if isinstance(array, np.ndarray) and not status:
                array.flat = self.download(pointer, array.size, array.dtype)
        return status.name.removeprefix("CUDA_ERROR_") if status else self.driver.explanation


def output(source, grid, block, count, *arguments, dtype="i4", shared=0):
    device, out = Device(source), np.zeros(count, dtype)
    assert not device.run("k", grid, block, out, *arguments, shared=shared), device.driver.explanation
    return out


def failure(source, grid, block):
    device = Device(source)
    return device.run("k", grid, block, np.zeros(256, "i4")), device.driver.explanation


def test_every_thread_of_a_grid_of_several_batches_runs_once():
    source = """K k(int* out) {
        int x = I, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
        if (x < 61) out[(z * gridDim.y * blockDim.y + y) * 61 + x] += x + 100 * y + 10000 * z;
    }"""
    z, y, x = np.indices((22, 35, 61))
    assert np.array_equal(output(source, (21, 7, 11), (3, 5, 2), x.size), (x + 100 * y + 10000 * z).ravel())


GEMM = """K k(float* c, const float* __restrict__ a, const float* __restrict__ b, int n) {
    __shared__ float left[16][16];
    extern __shared__ float right[];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int t = 0; t < n; t += 16) {
        left[y][x] = row < n && t + x < n ? a[row * n + t + x] : 0;
        right[y * 16 + x] = column < n && t + y < n ? b[(t + y) * n + column] : 0;
        __syncthreads(); // filled
        for (int j = 0; j < 16; j++) sum += left[y][j] * right[j * 16 + x];
        __syncthreads(); // used
    }
    if (row < n && column < n) c[row * n + column] = sum;
}"""


def test_ragged_tiled_gemm():
    a, b = np.random.default_rng(1).integers(-8, 8, (2, 70, 70)).astype("f4")
    assert np.array_equal(output(GEMM, (5, 5), (16, 16), 4900, a, b, 70, dtype="f4", shared=1024), (a @ b).ravel())


@pytest.mark.parametrize("barrier", ["filled", "used"])
def test_a_missing_barrier_is_reported(barrier):
    device, a = Device(GEMM.replace(f"__syncthreads(); // {barrier}", "")), np.ones(1024, "f4")
    assert device.run("k", (2, 2), (16, 16), a, a, a, 32, shared=1024) == "LAUNCH_FAILED"
    assert "__syncthreads" in device.driver.explanation


@pytest.mark.parametrize("peek", ["", "if (out[I] + (int)I > most)"])
def test_a_shared_maximum_may_be_peeked_at_but_its_result_needs_a_barrier(peek):
    source = f"""K k(int* out) {{
        __shared__ int most;
        if (I == 0) most = 0;
        __syncthreads();
        for (int j = 0; j < 3; j++) {peek} atomicMax(&most, I);
        __syncthreads(); // complete
        out[I] = most;
    }}"""
    assert set(output(source, 1, 128, 128)) == {127}
    if not peek:
        assert "no __syncthreads" in failure(source.replace("__syncthreads(); // complete", ""), 1, 128)[1]


def test_reduction_by_barriers_and_shuffles_with_blocks_that_leave_early():
    source = """K k(int* out) {
        __shared__ int part[128];
        if (blockIdx.x == 1) return;
        int t = threadIdx.x, sum = 0;
        for (int round = 0; round <= blockIdx.x; round++) {
            part[t] = I;
            __syncthreads();
            for (int s = 64; s >= 32; s /= 2) { if (t < s) part[t] += part[t + s]; __syncthreads(); }
            if (t < 32) {
                int v = part[t];
                for (int s = 16; s; s /= 2) v += __shfl_down_sync(~0u, v, s);
                sum += v;
            }
            sum += __syncthreads_count(t < 5);
        }
        if (t == 0) out[blockIdx.x] = sum;
    }"""
    expected = (np.arange(512).reshape(4, -1).sum(axis=1) + 5) * [1, 0, 3, 4]
    assert np.array_equal(output(source, 4, 128, 4), expected)


def test_shuffles_and_votes_wait_for_slow_lanes():
    source = """K k(unsigned* out) {
        unsigned t = threadIdx.x, *row = out + 7 * I;
        for (int j = 0; j < 10 * t; j++) ((volatile unsigned*)row)[0] = j;
        row[0] = __shfl_sync(~0u, t, 3, 8);
        row[1] = __shfl_up_sync(~0u, t, 2, 16);
        row[2] = __shfl_xor_sync(~0u, t, 5);
        row[3] = __ballot_sync(~0u, t % 3 == 0);
        row[4] = __all_sync(~0u, t < 40);
        row[5] = __any_sync(~0u, t == 40);
        if (t & 1) row[6] = __ballot_sync(0xAAAAAAAA, 1);
    }"""
    ballots = [sum(1 << lane for lane in range(32) if (base + lane) % 3 == 0) for base in (0, 32)]
    expected = [
        [t // 8 * 8 + 3, t - 2 * (t % 16 >= 2), t ^ 5, ballots[t // 32], t < 32, t >= 32, t % 2 * 0xAAAAAAAA]
        for t in range(64)
    ]
    assert output(source, 2, 64, 7 * 128, dtype="u4").reshape(-1, 7).tolist() == expected * 2


@pytest.mark.parametrize("bins", [1, 7, 900])
def test_atomics_hand_each_thread_its_own_old_value(bins):
    source = """K k(int* tickets, unsigned* counts, int bins) { tickets[I] = atomicAdd(counts + I % bins, 1); }"""
    counts = np.zeros(bins, "u4")
    tickets = output(source, 10, 100, 1000, counts, bins)
    assert np.array_equal(counts, np.bincount(np.arange(1000) % bins))
    assert all(sorted(tickets[each::bins]) == list(range(counts[each])) for each in range(bins))


def test_other_atomics_and_a_spinlock():
    source = """K k(int* out) {
        __shared__ int count;
        if (threadIdx.x == 0) count = 0;
        __syncthreads();
        atomicAdd(&count, 2);
        __syncthreads();
        if (threadIdx.x == 0) atomicAdd(out, count);
        atomicMin(out + 1, 5 - (int)I);
        atomicXor(out + 2, I + 1);
        atomicInc((unsigned*)out + 3, 6);
        atomicDec((unsigned*)out + 4, 6);
        atomicAdd((float*)out + 5, 0.5f);
        while (atomicCAS(out + 6, 0, 1)) {}
        *(volatile int*)(out + 7) += 1;
        __threadfence();
        atomicExch(out + 6, 0);
    }"""
    fifty = np.float32(50).view("i4")
    assert output(source, 2, 50, 8).tolist() == [200, -94, 100, 100 % 7, -100 % 7, fifty, 0, 100]


def test_variables_local_arrays_calls_and_generic_pointers():
    source = """
    __constant__ short table[4] = {1, -2, 3};
    __device__ int values[3] = {10, 20, 30};
    __device__ int* second = values + 1;
    struct Pair { char small; int large; };
    __device__ __noinline__ Pair read(const int* p, int j) { if (j > 99) return {0, 0}; return {1, p[j]}; }
    K k(int* out) {
        __shared__ int near[8];
        int own[8], t = threadIdx.x;
        for (int j = 0; j < 8; j++) own[j] = 100 * t + j;
        near[t] = -t;
        __syncthreads();
        Pair got = read(t % 3 == 0 ? own : t % 3 == 1 ? near : second, t % 2);
        out[t] = got.large + got.small * table[t % 4] + read(own, t).large;
    }"""
    expected = [[100 * t + t % 2, -(t % 2), 20 + t % 2 * 10][t % 3] + [1, -2, 3, 0][t % 4] + 101 * t for t in range(8)]
    assert output(source, 1, 8, 8).tolist() == expected


def test_a_4_kib_struct_vectors_and_a_table_of_pointers():
    source = """struct Big { signed char bias; int4* rows[2]; int words[1016]; };
    K k(int* out, Big big) { int4 v = big.rows[I % 2][0]; ((int2*)out)[I] = {big.words[I] + big.bias, v.x + v.w}; }"""
    device, out = Device(source), np.zeros((1016, 2), "i4")
    big = np.zeros(1, np.dtype([("bias", "i1"), ("rows", "u8", 2), ("words", "i4", 1016)], align=True))
    big[0] = -3, [device.upload(np.arange(4, dtype="i4") * scale) for scale in (1, 5)], np.arange(1016) * 7
    assert not device.run("k", 1, 1016, out, big[0])
    assert out.tolist() == [[7 * j - 3, 15 if j % 2 else 3] for j in range(1016)]


def test_printf_appears_when_the_work_completes(capfd):
    device = Device(
        r"""K k() { printf("%d %5.2f %s %llx %c%% %*u\n", -(int)I, I + .5, "hi", 1ull << 40, 'x', 3, 7); }"""
    )
    device.launch("k", 1, 2)
    assert capfd.readouterr().out == ""
    ok(device.driver.cuCtxSynchronize())
    assert capfd.readouterr().out == "0  0.50 hi 10000000000 x%   7\n-1  1.50 hi 10000000000 x%   7\n"


def test_a_timed_loop_ends_in_a_few_turns():
    source = """K k(int* out) {
        unsigned long long start, now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
        do { __nanosleep(1000); asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); }
        while (++*out < 1000 && now - start < 200000000);
    }"""
    assert 2 <= output(source, 1, 1, 1)[0] <= 10


@pytest.mark.parametrize(
    ("statement", "code", "words"),
    [
        ("out[256] = 1", "ILLEGAL_ADDRESS", "offset 1024 of the 1024 bytes"),
        ("out[0] = out[-1]", "ILLEGAL_ADDRESS", "reads 4 bytes"),
        ("*(int*)((char*)out + 2) = 1", "MISALIGNED_ADDRESS", "misaligned"),
        ("__shared__ volatile int s[8]; s[I] = 1", "ILLEGAL_ADDRESS", "of shared memory"),
        (
            "int own[8]; for (int j = 0; j < 8; j++) own[j] = out[j]; *out = own[out[9] + 50]",
            "ILLEGAL_ADDRESS",
            "of local memory",
        ),
        ("__trap()", "LAUNCH_FAILED", "trap"),
        ("assert(*out == 9)", "ASSERT", "`*out == 9`"),
    ],
)
def test_a_fault_names_kernel_block_and_thread(statement, code, words):
    status, explanation = failure(f"K k(int* out) {{ if (I == 69) {{ {statement}; }} }}", 4, 32)
    assert status == code
    assert explanation.startswith("kernel k, block (2, 0, 0), thread (5, 0, 0): ")
    assert words in explanation


def test_threads_that_wait_for_each_other_in_different_places_are_reported():
    status, explanation = failure("K k(int* out) { if (I) __syncthreads(); else __syncwarp(); out[I] = 1; }", 1, 32)
    assert (status, "deadlock" in explanation) == ("LAUNCH_FAILED", True)


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("__match_any_sync(~0u, *out)", "match.any"),
        ("__dadd_rd(*out, .1)", "add.rm.f64"),
        ("__fma_rd(*out, .1, .3)", "fma.rm.f64"),
        ("__fmul_ru(*out, .1f)", "mul.rp.f32"),
        ("__int2float_rz(*out) / 3", "cvt.rz.f32.s32"),
        ("__sad(*out, 3, 1)", "sad.s32"),
        ("__funnelshift_rc(out[0], out[1], out[2])", "shf.r.clamp"),
        ("__uni_sync(~0u, *out)", "vote.sync.uni"),
    ],
)
def test_a_missing_instruction_skips_only_its_own_kernel(expression, named):
    device = Device(f"K odd(int* out) {{ *out = {expression}; }} K k(int* out) {{ *out = 4; }}")
    out = np.zeros(1, "i4")
    for _ in range(2):
        with pytest.raises(Skip, match=f"the software device lacks the instruction {named}"):
            device.launch("odd", 1, 1, 0)
    assert (device.run("k", 1, 1, out), out[0]) == ("", 4)
