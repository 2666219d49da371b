"""A sequence as one C file that needs only cuda.h and libcuda."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from gpuvet.oracles.fuzz.model import Model
from gpuvet.oracles.fuzz.steps import CALLS, HOST, SHARED, Form, Step, grid, loop, sides, unrolled
from gpuvet.suite.sequences import KERNELS
from gpuvet.toolchain.nvrtc import nvrtc

_TYPES = {"b": "CUdeviceptr", "s": "CUstream", "e": "CUevent", "g": "CUgraph", "x": "CUgraphExec"}
_MODES = ("GLOBAL", "THREAD_LOCAL", "RELAXED")


def source(steps: Sequence[Step], comments: Sequence[str]) -> str:
    names = [step.call for step in steps]
    kernels = sorted({name for name in names if CALLS[name].kind == "launch"}) + ["gpuvet_stall"] * ("stall" in names)
    template = Path(__file__).with_name("reproducer.c.j2").read_text()
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        # A backslash, or ??/, would join the next line to the comment.
        comments=[re.sub(r"[^ -~]|[\\?]", " ", comment) for comment in comments],
        names=set(names),
        kernels=kernels,
        threads=any(step.thread for step in steps),
        shared=SHARED,
        stall=20_000_000 if "repeat" not in names and names.count("stall") < 100 else 2_000_000,
        body=_Body(steps).lines(),
        ptx=_ptx() if kernels else [],
    )


def _ptx() -> list[str]:
    """For the oldest GPU that NVRTC knows. It is plain enough to go by a version that every CUDA 12 driver reads."""
    folder = nvrtc().start(KERNELS, f"compute_{min(nvrtc().architectures)}").result()
    text = re.sub(r"\.version \S+", ".version 8.0", (folder / "ptx").read_text().rstrip("\0"))
    lines = (" ".join(line.partition("//")[0].split()) for line in text.splitlines())
    return [line.replace('"', r"\"") for line in lines if line]


def _at(buffer: int, offset: int) -> str:
    return f"b{buffer} + {offset}" if offset else f"b{buffer}"


def _stream(step: Step) -> str:
    return f"s{step.stream}" if step.stream else "0"


class _Body:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._model = Model()
        self._expected: list[bytes] = []
        self._variables: dict[str, str] = {}
        self._made: dict[int, Step] = {}

    def lines(self) -> list[str]:
        steps, (start, stop, rounds) = self._steps, loop(self._steps)
        lines = self._statements(steps[:start])
        body = self._statements(steps[start:stop])
        if self._rounds_are_alike(steps[start:stop], rounds):
            indented = [f"    {line}" for line in body]
            lines += [f"for (int round = 0; round < {rounds}; round++) {{", *indented, "}"] if body else []
        else:
            self._model = Model()
            lines = self._statements(unrolled(steps[:stop]))
        lines += self._statements(steps[stop:])
        return [f"{kind} {name};" for name, kind in self._variables.items()] + lines

    def _rounds_are_alike(self, body: Sequence[Step], rounds: int) -> bool:
        """Takes the model through the other rounds. Does each check expect what it did in the first?"""
        checks, first = sum(step.call == "check" for step in body), len(self._expected)
        for step in list(body) * (rounds - 1):
            self._apply(step)
        return self._expected[first:] == self._expected[first - checks : first] * (rounds - 1)

    def _apply(self, step: Step) -> None:
        self._model.apply(step)
        if step.call == "check":
            self._expected.append(self._model.src(step).tobytes())

    def _statements(self, steps: Sequence[Step]) -> list[str]:
        lines = []
        for step in steps:
            self._apply(step)
            if (call := CALLS[step.call]).kind != "repeat":
                lines += getattr(self, "_" + call.kind)(step, call).split("\n")
        return lines

    def _new(self, letter: str, number: int) -> str:
        self._variables[f"{letter}{number}"] = _TYPES[letter]
        return f"&{letter}{number}"

    def _cu(self, step: Step, *args: object) -> str:
        """The call, with its stream last if it takes one."""
        stream = [_stream(step)] * ("stream" in CALLS[step.call].fields)
        return f"CU({step.call}({', '.join(map(str, [*args, *stream]))}));"

    def _allocate(self, step: Step, call: Form) -> str:
        new, self._made[step.dst] = self._new("b", step.dst), step
        if step.call == "malloc":
            return f"b{step.dst} = new_pages({step.size});"
        if step.call == "cuMemAllocPitch":
            return self._cu(step, new, "&(size_t){0}", step.size, step.rows, 4)
        flags = [step.value] if call.flags else []
        if call.memory == "pinned":
            self._variables["host"] = "void *"
            return f"{self._cu(step, '&host', step.size, *flags)}\n{new[1:]} = (size_t)host;"
        return self._cu(step, new, step.size, *flags)

    def _lock(self, step: Step, call: Form) -> str:
        more = (self._made[step.dst].size, 0) if call.memory == "registered" else ()
        return self._cu(step, f"HOST(b{step.dst})", *more)

    def _free(self, step: Step, call: Form) -> str:
        if step.call == "free":
            return f"munmap(HOST(b{step.dst}), {self._made[step.dst].size});"
        return self._cu(step, f"HOST(b{step.dst})" if call.dst <= HOST else f"b{step.dst}")

    def _write(self, step: Step, call: Form) -> str:
        return f"write_pattern(HOST({_at(step.dst, step.dst_at)}), {step.size}, {step.value});"

    def _check(self, step: Step, call: Form) -> str:
        expected = self._expected[-1]
        rows = ['"\\x' + expected[at : at + 24].hex(" ").replace(" ", "\\x") + '"' for at in range(0, step.size, 24)]
        return f"CHECK({_at(step.src, step.src_at)}, {step.size}, " + "\n      ".join(rows) + ");"

    def _copy(self, step: Step, call: Form) -> str:
        if "rows" not in call.fields:
            dst, src = _at(step.dst, step.dst_at), _at(step.src, step.src_at)
            dst, src = (f"HOST({at})" if kinds == HOST else at for at, kinds in ((dst, call.dst), (src, call.src)))
            return self._cu(step, dst, src, step.size)
        members: dict[str, object] = {"WidthInBytes": step.size, "Height": step.rows}
        members["Depth"] = step.depth if "depth" in call.fields else 0
        for side, (at, *rest) in zip(("dst", "src"), sides(step), strict=True):
            number = getattr(step, side)
            if CALLS[self._made[number].call].memory in HOST:
                members |= {f"{side}MemoryType": "CU_MEMORYTYPE_HOST", f"{side}Host": f"HOST({_at(number, at)})"}
            else:
                members |= {f"{side}MemoryType": "CU_MEMORYTYPE_DEVICE", f"{side}Device": _at(number, at)}
            members |= zip((f"{side}Pitch", f"{side}Height", f"{side}XInBytes", f"{side}Y"), rest, strict=True)
        listed = "".join(f"\n    .{member} = {value}," for member, value in members.items() if value)
        return self._cu(step, f"&(CUDA_MEMCPY{3 if 'depth' in call.fields else 2}D){{{listed}\n}}")

    def _fill(self, step: Step, call: Form) -> str:
        dst, value, count = _at(step.dst, step.dst_at), hex(step.value), step.size // call.unit
        if "rows" in call.fields:
            return self._cu(step, dst, step.dst_pitch, value, count, step.rows)
        return self._cu(step, dst, value, count)

    def _launch(self, step: Step, call: Form) -> str:
        src = _at(step.src, step.src_at) if call.src else 0
        args = (
            f"{'TABLE_' * (step.call == 'spell')}ARGS({_at(step.dst, step.dst_at)}, {src}, {step.size}, {step.value})"
        )
        shape = ", ".join(map(str, (*grid(step), step.block, 1, 1)))
        shared = SHARED * (step.call == "stage")
        function = "launch_from_new_thread" if step.thread else "cuLaunchKernel"
        return f"CU({function}({step.call}, {shape}, {shared}, {_stream(step)}, {args}, NULL));"

    def _stall(self, step: Step, call: Form) -> str:
        return f"CU(cuLaunchKernel(gpuvet_stall, 1, 1, 1, 1, 1, 1, 0, {_stream(step)}, STALL_ARGS, NULL));"

    def _create(self, step: Step, call: Form) -> str:
        new = self._new("e", step.event) if "event" in call.fields else self._new("s", step.stream)
        return f"CU({step.call}({new}, {step.value}));"

    def _destroy(self, step: Step, call: Form) -> str:
        return self._cu(step, *[f"e{step.event}"] * ("event" in call.fields))

    _record = _destroy

    def _wait(self, step: Step, call: Form) -> str:
        line = self._destroy(step, call)
        return "POLL" + line.removeprefix("CU") if "Query" in step.call else line

    def _follow(self, step: Step, call: Form) -> str:
        return f"CU({step.call}({_stream(step)}, e{step.event}, 0));"

    def _begin(self, step: Step, call: Form) -> str:
        return f"CU({step.call}({_stream(step)}, CU_STREAM_CAPTURE_MODE_{_MODES[step.value]}));"

    def _end(self, step: Step, call: Form) -> str:
        return f"CU({step.call}({_stream(step)}, {self._new('g', step.graph)}));"

    def _instantiate(self, step: Step, call: Form) -> str:
        return self._cu(step, self._new("x", step.graph), f"g{step.graph}", 0)

    def _replay(self, step: Step, call: Form) -> str:
        return self._cu(step, f"x{step.graph}")

    def _discard(self, step: Step, call: Form) -> str:
        return self._cu(step, f"{'g' if step.call == 'cuGraphDestroy' else 'x'}{step.graph}")
