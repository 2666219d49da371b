"""The known defects of NVIDIA's driver. docs/known-defects.md gives their reproducers, and says how to add one."""

from typing import NamedTuple

from gpuvet.oracles.transcript import check_name


class Defect(NamedTuple):
    name: str
    about: str
    case: str  # its minimal case: an id, or a check's id for all its cases. The inputs must not depend on the seed
    symptoms: list[str]  # the wrong lines, whole, as the failure shows them after `received:`
    drivers: list[str]  # seen on these; any other is excused too, and reports say that it is not listed
    gpus: list[str]


def _miscompiled(name: str, about: str, inputs: str, wrong: int) -> Defect:
    case, line = f"defects/compiler[chain={name.replace('-', '_')}]", f"RESULT r {inputs} bad=1 value={wrong}"
    return Defect(name, about, case, [line], drivers=["580.178"], gpus=["H100", "H200"])


DEFECTS = [
    Defect(
        "neg-max",
        "the compiler drops the negation in max(max(v, -v), w)",
        "defects/compiler[chain=neg_max]",
        ["RESULT r v=-13 w=6 bad=1 value=6"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    _miscompiled("short-neg", "a 16-bit neg or abs of -32768 is widened to +32768", "v=-32768", 32768),
    _miscompiled("abs-sign", "abs of the least integer is negative, yet compares as positive", "v=-2147483648", 0),
    _miscompiled("saturated-neg", "neg of the least integer saturates upwards", "v=-2147483648", 255),
    _miscompiled("second-sat", "a float's .sat is dropped after an integer's", "v=-1073741824 w=0", -1073741824),
    _miscompiled("repeated-lop3", "lop3 reads a repeated operand as 0 when it is fused", "v=1 w=3", 1),
    _miscompiled("wide-shift", "a shift by 64 or more is dropped after mul.wide", "v=5", 15),
    _miscompiled("short-count", "a 16-bit shift takes only the low half of a constant count", "v=5", 5),
    _miscompiled("long-insert", "bfi.b32 takes a constant length modulo 32", "v=3 w=0", 0),
    _miscompiled("far-extract", "bfe.s32 from a constant place past the end gives -1", "v=15", -1),
    _miscompiled("guarded-testp", "testp ignores its guard", "v=0 w=0", 1),
    _miscompiled("guarded-set", "set changes its destination though its guard is false", "v=0 w=1", 0x3F800000),
    _miscompiled("float-bits", "a float's bits are converted to an integer by a 64-bit shift", "v=2", 8),
    _miscompiled("skipped-cvt", "a conversion between bf16 and f16 is dropped before one to integer", "v=16672", 3),
    _miscompiled("half-ftz", "a conversion from f32 to f16 ignores .ftz", "v=1", 1),
    Defect(
        "disabled-fill",
        "neither the next graph node nor the host waits for the kernel before a disabled fill",
        "defects/graphs.disabled[node=fill]",
        ["RESULT first_node_wrote enabled=0 bad=1 value=1", "RESULT last_node_read enabled=0 bad=1 value=1"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "stale-primary-flags",
        "cuDevicePrimaryCtxGetState misses the scheduling flags of cuCtxSetFlags",
        "contract/contexts.flags[setter=cuCtxSetFlags-getter=cuDevicePrimaryCtxGetState]",
        [f"RESULT cuDevicePrimaryCtxGetState set={flags} bad=1 value={flags & 0x80}" for flags in (1, 0x82, 4)],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "log-overrun",
        "cuLogsDumpToMemory writes past the end of a short buffer",
        "contract/logs.short_buffer",
        ["RESULT bytes_past_the_buffer bad=1 value=written"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "coredump-trigger",
        "cuCoredumpGetAttribute refuses two of its documented settings",
        "contract/logs.coredump[call=cuCoredumpGetAttribute-settings=trigger]",
        [
            f"RESULT size setting={name} bad=1 value=CUDA_ERROR_INVALID_VALUE"
            for name in ("ENABLE_USER_TRIGGER", "PIPE")
        ],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "mixed-splits",
        "cuDevResourceGenerateDesc accepts groups from different splits",
        "contract/green.refused[split=mixed]",
        ["RESULT refused bad=1 value=CUDA_SUCCESS"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "first-edge-data",
        "cuGraphAddDependencies gives every edge the data of the first",
        "contract/graph_edges.mixed_data",
        ["RESULT added_in_one_call bad=1 value=ab+bc"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "priority-flag",
        "cuGraphExecGetFlags leaves out CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY",
        "contract/graph_executables.instantiated[by=priority]",
        ["RESULT cuGraphExecGetFlags flags=8 bad=1 value=0"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "unmatched-edge-data",
        "cuGraphRemoveDependencies removes an edge whose data does not match",
        "contract/graph_edges.mixed_data",
        ["RESULT removed_with_other_data bad=1 value=CUDA_SUCCESS"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "global-alignment",
        "a module's variables are aligned to 256 bytes at most",
        "contract/modules.over_aligned",
        ["RESULT all_aligned bad=1 value=False"],
        drivers=["580.178"],
        gpus=["H200"],
    ),
    Defect(
        "unified-not-found",
        "cuLibraryGetUnifiedFunction gives the wrong status for a name that it lacks",
        "contract/modules.refused[call=unknown_unified_function]",
        ["RESULT status bad=1 value=CUDA_ERROR_INVALID_VALUE"],
        drivers=["580.178"],
        gpus=["H200"],
    ),
    Defect(
        "required-cluster",
        "three calls do not treat a required size of cluster as cuda.h says",
        "contract/functions.fixed_cluster",
        [
            "RESULT set bad=1 value=CUDA_ERROR_INVALID_VALUE",
            "RESULT largest_cluster bad=1 value=portable",
            "RESULT clusters_of_no_size bad=1 value=CUDA_SUCCESS",
        ],
        drivers=["580.178"],
        gpus=["H200"],
    ),
    Defect(
        "available-shared",
        "cuOccupancyAvailableDynamicSMemPerBlock leaves room for one block too few",
        "contract/functions.room_for_blocks",
        ["RESULT resident bad=1 value=3"],
        drivers=["580.178"],
        gpus=["H200"],
    ),
    Defect(
        "pool-still-used",
        "a pool counts what cuMemFree has freed as used",
        "contract/pools.freed_at_once",
        ["RESULT USED_MEM_CURRENT bad=1 value=1048576"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "unmapped-tail",
        "cuMemMapArrayAsync drops a mipmap's tail from a list that also has its tiles",
        "contract/arrays.mixed_list",
        ["RESULT texel of=tail bad=1 value=0"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "lost-border-colour",
        "cuTexObjectGetTextureDesc does not write borderColor",
        "contract/textures.border_colour",
        ["RESULT borderColor bad=1 value=0.0+0.0+0.0+0.0"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
    Defect(
        "absent-view",
        "cuTexObjectGetResourceViewDesc succeeds for a texture that has no view",
        "contract/textures.no_view",
        ["RESULT refused bad=1 value=CUDA_SUCCESS"],
        drivers=["580.178"],
        gpus=["H100", "H200"],
    ),
]


def showing(case: str, line: str) -> Defect | None:
    """The defect of which this very line, from this case, is a symptom."""
    names = (case, case.partition("[")[0])
    return next((defect for defect in DEFECTS if defect.case in names and line in defect.symptoms), None)


def set_aside(case: str, expected: list[str], received: list[str]) -> tuple[list[str], list[Defect]]:
    """The received lines with the right one in place of each symptom that stands where it was due, and the defects."""
    lines, defects = list(received), {}
    for at, (want, got) in enumerate(zip(expected, received, strict=False)):
        if want != got and check_name(want) == check_name(got) and (defect := showing(case, got)):
            lines[at], defects[defect.name] = want, defect
    return lines, list(defects.values())
