"""A sequence as a script for the C emitter, and trying that file on the target."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpuvet.diagnose import emit, script, trial
from gpuvet.diagnose.reproduce import plain_ptx
from gpuvet.diagnose.script import call
from gpuvet.oracles.fuzz.model import Model
from gpuvet.oracles.fuzz.steps import CALLS, HOST, SHARED, TABLE, Form, Step, grid, sides, unrolled
from gpuvet.result import Result
from gpuvet.run.runner import Runner
from gpuvet.suite.sequences import KERNELS
from gpuvet.toolchain.nvrtc import nvrtc

_MODES = ("GLOBAL", "THREAD_LOCAL", "RELAXED")
_MOST_STEPS = 50_000  # that are tried as C, with a loop counted once
_ABOUT_KERNELS = (
    "Kernels take (dst, src, size, key), and have one thread for each byte i:",
    "    paint: dst[i] = pattern(key + i)",
    "    stage: the same, by way of the end of its dynamic shared memory",
    "    spell: dst[i] = table[3999 - i % 4000], from a table that it takes by value",
    "    stir:  dst[i] = 5 * dst[i] + pattern(key + i)",
    "    mix:   dst[i] = 5 * dst[i] + pattern(key + i) + src[i]",
    "gpuvet_stall keeps a stream busy. It must outlast the next few calls, so that lost ordering shows every time.",
)


def offer(runner: Runner, steps: Sequence[Step], result: Result, comments: Sequence[str], path: Path) -> str:
    if len(steps) > _MOST_STEPS:
        return "not written as C: it is too long"
    code = source(steps, comments, load=result.failed and not result.failed_step)
    return trial.offer(runner, code, KERNELS, result, path)


def source(steps: Sequence[Step], comments: Sequence[str], load: bool = False) -> emit.Source:
    """The kernels are loaded only if it launches one, or if it is to `load` them."""
    names = [step.call for step in steps]
    kernels = sorted({name for name in names if CALLS[name].kind == "launch"}) + ["gpuvet_stall"] * ("stall" in names)
    made = script.opening()
    if kernels or load:
        made.append(call("cuModuleLoadData", {"hex": _ptx().hex()}, made="module"))
    made += [call("cuModuleGetFunction", "module", {"hex": name.encode().hex()}, made=name) for name in kernels]
    if "stage" in names:
        made.append(call("cuFuncSetAttribute", "stage", "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES", SHARED))
    made += _Translator().all(unrolled(steps))
    made += [call("cuCtxSynchronize"), call("cuDevicePrimaryCtxRelease", "device")]
    stall = 20_000_000 if "repeat" not in names and names.count("stall") < 100 else 2_000_000
    about = [*comments, "It is a correct, race-free program.", *(_ABOUT_KERNELS if kernels else ())]
    return emit.source(made, about, defines={"STALL_NANOSECONDS": stall} if "stall" in names else {})


def _ptx() -> bytes:
    """For the oldest GPU that NVRTC knows. It is plain enough to go by a version that every CUDA 12 driver reads."""
    folder = nvrtc().start(KERNELS, f"compute_{min(nvrtc().architectures)}").result()
    return re.sub(rb"\.version \S+", b".version 8.0", plain_ptx((folder / "ptx").read_bytes()))


def _at(buffer: int, offset: int = 0) -> str:
    return f"b{buffer}+{offset}" if offset else f"b{buffer}"


def _stream(step: Step) -> str | int:
    return f"s{step.stream}" if step.stream else 0


def _cu(step: Step, *args: Any, **fields: Any) -> script.Step:
    """The call, with its stream last if it takes one."""
    return call(step.call, *args, *[_stream(step)] * ("stream" in CALLS[step.call].fields), **fields)


class _Translator:
    def __init__(self) -> None:
        self._model = Model()
        self._made: dict[int, Step] = {}

    def all(self, steps: Sequence[Step]) -> Iterator[script.Step]:
        for step in steps:
            self._model.apply(step)
            if (form := CALLS[step.call]).kind != "repeat":
                yield getattr(self, "_" + form.kind, self._on_handle)(step, form)

    def _allocate(self, step: Step, form: Form) -> script.Step:
        self._made[step.dst] = step
        if step.call == "malloc":
            return script.Step("pages", {"size": step.size, "offset": 0}, {"pages": _at(step.dst)})
        more = (step.rows, 4) if step.call == "cuMemAllocPitch" else [step.value] if form.flags else []
        return _cu(step, step.size, *more, made=_at(step.dst))

    def _lock(self, step: Step, form: Form) -> script.Step:
        return _cu(step, _at(step.dst), *((self._made[step.dst].size, 0) if form.memory == "registered" else ()))

    def _free(self, step: Step, form: Form) -> script.Step:
        if step.call == "free":
            return script.Step("drop", {"at": _at(step.dst), "size": self._made[step.dst].size})
        return _cu(step, _at(step.dst))

    def _write(self, step: Step, form: Form) -> script.Step:
        return script.Step("put", {"at": _at(step.dst, step.dst_at), "size": step.size, "key": step.value})

    def _check(self, step: Step, form: Form) -> script.Step:
        data = {"hex": self._model.src(step).tobytes().hex()}
        return script.Step("check", {"at": _at(step.src, step.src_at), "size": step.size, "data": data})

    def _copy(self, step: Step, form: Form) -> script.Step:
        if "rows" not in form.fields:
            return _cu(step, _at(step.dst, step.dst_at), _at(step.src, step.src_at), step.size)
        members: dict[str, object] = {"WidthInBytes": step.size, "Height": step.rows, "Depth": step.depth}
        for side, (at, *rest) in zip(("dst", "src"), sides(step), strict=True):
            number = getattr(step, side)
            where = "Host" if CALLS[self._made[number].call].memory in HOST else "Device"
            members |= {f"{side}MemoryType": f"CU_MEMORYTYPE_{where.upper()}", side + where: _at(number, at)}
            members |= zip((f"{side}Pitch", f"{side}Height", f"{side}XInBytes", f"{side}Y"), rest, strict=True)
        return _cu(step, [{member: value for member, value in members.items() if value}])

    def _fill(self, step: Step, form: Form) -> script.Step:
        dst, count = _at(step.dst, step.dst_at), step.size // form.unit
        if "rows" in form.fields:
            return _cu(step, dst, step.dst_pitch, step.value, count, step.rows)
        return _cu(step, dst, step.value, count)

    def _launch(self, step: Step, form: Form) -> script.Step:
        words = (_at(step.dst, step.dst_at), _at(step.src, step.src_at) if form.src else 0, step.size, step.value)
        table = [{"key": step.value, "size": TABLE}] * (step.call == "spell")
        shape = (*grid(step), step.block, 1, 1, SHARED * (step.call == "stage"), _stream(step))
        parameters = [*({"word": word} for word in words), *table]
        return call("cuLaunchKernel", step.call, *shape, parameters, 0, thread=bool(step.thread))

    def _stall(self, step: Step, form: Form) -> script.Step:
        return call("cuLaunchKernel", "gpuvet_stall", *[1] * 6, 0, _stream(step), [{"word": "STALL_NANOSECONDS"}], 0)

    def _create(self, step: Step, form: Form) -> script.Step:
        return call(step.call, step.value, made=f"e{step.event}" if "event" in form.fields else f"s{step.stream}")

    def _on_handle(self, step: Step, form: Form) -> script.Step:
        """Destroys, records or waits."""
        return _cu(step, *[f"e{step.event}"] * ("event" in form.fields), kind=form.kind)

    def _follow(self, step: Step, form: Form) -> script.Step:
        return call(step.call, _stream(step), f"e{step.event}", 0)

    def _begin(self, step: Step, form: Form) -> script.Step:
        return call(step.call, _stream(step), f"CU_STREAM_CAPTURE_MODE_{_MODES[step.value]}")

    def _end(self, step: Step, form: Form) -> script.Step:
        return _cu(step, made=f"g{step.graph}")

    def _instantiate(self, step: Step, form: Form) -> script.Step:
        return _cu(step, f"g{step.graph}", 0, made=f"x{step.graph}")

    def _replay(self, step: Step, form: Form) -> script.Step:
        return _cu(step, f"x{step.graph}")

    def _discard(self, step: Step, form: Form) -> script.Step:
        return _cu(step, f"{'g' if step.call == 'cuGraphDestroy' else 'x'}{step.graph}")
