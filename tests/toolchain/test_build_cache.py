"""A build is reused until anything that the compiler would read has changed, and no longer."""

import fcntl
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import need
from gpuvet.errors import Broken
from gpuvet.toolchain import cache, nvcc
from gpuvet.toolchain.nvrtc import Nvrtc

OLD, NEW = "#define V 111111\n", "#define V 222222\n"
OPTIONAL = "#if {}\n#define V 222222\n#else\n#define V 111111\n#endif\n"
# What the source starts with, the files at first, and those written afterwards. "-> x" is a link to x.
CHANGES = {
    "through a macro": ('#define H "f.hpp"\n#include H', {"f.hpp": OLD}, {"f.hpp": NEW}),
    "any name": ('#define H "a b/é$#.table"\n#include H', {"a b/é$#.table": OLD}, {"a b/é$#.table": NEW}),
    "above": ('#define H "../up"\n#include H', {"../up": OLD}, {"../up": NEW}),
    "absolute": ('#define H "ROOT/far/f"\n#include H', {"../far/f": OLD}, {"../far/f": NEW}),
    "shadows the toolkit": (
        "#define H <cuda_fp16.h>\n#include H\n#ifndef V\n" + OLD + "#endif",
        {},
        {"cuda_fp16.h": NEW},
    ),
    "shadows beside a header": (
        '#include "sub/a.h"',
        {"sub/a.h": '#define H "deep/b.x"\n#include H\n', "deep/b.x": OLD},
        {"sub/deep/b.x": NEW},
    ),
    "tested for": (OPTIONAL.format('__has_include("../opt/f.x")'), {}, {"../opt/f.x": ""}),
    "tested for through a macro": ('#define H "f.x"\n' + OPTIONAL.format("__has_include(H)"), {}, {"f.x": ""}),
    "tested for by an alias": ("#define HAS __has_include\n" + OPTIONAL.format('HAS("f.x")'), {}, {"f.x": ""}),
    "link to a folder": ('#define H "v/f"\n#include H', {"1/f": OLD, "2/f": NEW, "v": "-> 1"}, {"v": "-> 2"}),
    "link that was skipped": (
        '#include "once"\n#include "link"',
        {"once": "#pragma once\n" + OLD, "link": "-> once", "other": "#undef V\n" + NEW},
        {"link": "-> other"},
    ),
}


class Build:
    def __init__(self, folder, compiler):
        self.folder, self.compiler, self.compilations = folder, compiler, 0
        self.after_compiling = lambda: None

    def write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text.startswith("-> "):
                path.unlink(missing_ok=True)
                path.symlink_to(text[3:])
            else:
                path.write_text(text)

    def source(self, head):
        body = "__global__ void k(int *p) { *p = V; }"
        if self.compiler == "nvcc":
            body = 'extern "C" int printf(const char *, ...);\nint main() { printf("%d", V); }'
        self.write({"k.cu": f"{head.replace('ROOT', str(self.folder.parent))}\n{body}\n"})

    def value(self):
        """As a new run would build it."""
        if self.compiler == "nvcc":
            self.built = nvcc.build(self.folder / "k.cu", None)
            return int(subprocess.check_output([self.built / nvcc.BINARY]))
        self.built = Nvrtc().start(self.folder / "k.cu", "compute_75").result()
        (value,) = (value for value in (111111, 222222) if str(value) in (self.built / "ptx").read_text())
        return value


@pytest.fixture(params=["nvrtc", pytest.param("nvcc", marks=pytest.mark.slow)])
def build(request, tmp_path, monkeypatch):
    build = Build(tmp_path / "it's mine", request.param)
    build.folder.mkdir()
    owner, name = Nvrtc, "_compile"
    if request.param == "nvcc":
        need(nvcc.find() or "nvcc", nvcc.MISSING)
        nvcc.version()
        owner, name = nvcc, "run_on_host"
    real = getattr(owner, name)

    def counted(*args):
        result = real(*args)
        build.compilations += 1
        build.after_compiling()
        return result

    monkeypatch.setattr(owner, name, counted)
    return build


def only_nvcc(test):
    return pytest.mark.slow(pytest.mark.parametrize("build", ["nvcc"], indirect=True)(test))


# Both compilers share the cache, so the slow one takes only the changes that depend on what it reports.
@pytest.mark.parametrize(
    ("build", "change"),
    [
        *(("nvrtc", change) for change in CHANGES),
        *(
            pytest.param("nvcc", change, marks=pytest.mark.slow)
            for change in ("any name", "above", "shadows the toolkit", "link that was skipped")
        ),
    ],
    indirect=["build"],
)
def test_a_change_is_built(build, change):
    head, before, after = CHANGES[change]
    build.source(head)
    build.write(before)
    assert build.value() == 111111
    first = build.built
    if "tested for " not in change:  # those cannot be traced, and are compiled each time
        assert (build.value(), build.built, build.compilations) == (111111, first, 1)
    build.write(after)
    assert build.value() == 222222 and build.built != first


def test_what_the_compiler_does_not_read_costs_no_build(build, monkeypatch):
    build.source('#include <cuda/std/cstddef>\n#include "f.h"')
    build.write({"f.h": OLD})
    build.after_compiling = lambda: build.write({"notes.txt": "a run writes beside the source"})
    build.value()
    build.write({"f.h": OLD, "unused.h": NEW})
    monkeypatch.setenv("CI_JOB_ID", "2")
    assert (build.value(), build.compilations) == (111111, 1)


@pytest.mark.parametrize("build", ["nvrtc"], indirect=True)
@pytest.mark.parametrize("how", ["written", "relinked", "moved", "same size and time"])
def test_a_header_that_changes_during_the_build_is_built_next_time(build, how):
    build.source('#include "link/f.h"')
    build.write({"1/f.h": OLD, "2/f.h": NEW, "middle": "-> 1", "link": "-> middle"})
    header = build.folder / "1/f.h"
    times = header.stat().st_atime_ns, header.stat().st_mtime_ns
    build.after_compiling = {
        "written": lambda: header.write_text(NEW),
        "relinked": lambda: build.write({"middle": "-> 2"}),
        "moved": lambda: [(build.folder / old).rename(build.folder / new) for old, new in ("10", "21")],
        "same size and time": lambda: (header.write_text(NEW), os.utime(header, ns=times)),
    }[how]
    assert build.value() == 111111
    build.after_compiling = lambda: None
    assert build.value() == 222222


def test_builds_at_once_keep_their_own_headers(project):
    sources = [project.write(f"{n}/k.cu", '#define H "f.x"\n#include H\n__device__ int v = V;') for n in range(8)]
    for text in (OLD, NEW):
        for source in sources:
            source.with_name("f.x").write_text(text)
        compiler = Nvrtc()
        builds = [compiler.start(source, "compute_75") for source in sources]
        assert all(text.split()[-1] in (build.result() / "ptx").read_text() for build in builds)


@pytest.mark.parametrize("build", ["nvrtc"], indirect=True)
def test_workers_that_want_one_build_at_once_compile_it_once(build):
    build.source(OLD)
    with ThreadPoolExecutor(4) as workers:
        values = [workers.submit(build.value) for _ in range(4)]
    assert ([value.result() for value in values], build.compilations) == ([111111] * 4, 1)


@pytest.mark.parametrize("build", ["nvrtc"], indirect=True)
def test_a_run_that_was_stopped_while_compiling_does_not_stop_another(build, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_TURN_SECONDS", 0.1)
    build.source(OLD)
    build.value()
    build.source(NEW)
    (lock,) = build.built.parent.glob("*.lock")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert build.value() == 222222


@pytest.mark.parametrize("build", ["nvrtc"], indirect=True)
def test_a_damaged_record_is_built_again(build, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache, too"))
    build.source(OLD)
    build.value()
    (record,) = build.built.parent.glob("*.json")
    record.write_text(record.read_text()[:100])
    assert (build.value(), build.value(), build.compilations) == (111111, 111111, 2)


@only_nvcc
def test_the_environment_and_what_it_names_are_part_of_a_build(build, monkeypatch):
    build.source("#ifndef V\n#include <f.x>\n#endif")
    build.write({"late/f.x": OLD})
    monkeypatch.chdir(build.folder)
    monkeypatch.setenv("CPATH", "early:late")
    assert build.value() == 111111
    build.write({"early/f.x": NEW})
    assert build.value() == 222222
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--options-file=options")
    for value in (3, 4):
        build.write({"options": f"-DV={value}"})
        assert build.value() == value


@only_nvcc
def test_a_library_is_part_of_a_build(build, monkeypatch):
    build.source('extern "C" int V;')
    monkeypatch.chdir(build.folder)
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-L. -lv")
    for value in (1, 2):
        subprocess.run(f"echo 'int V = {value};' | gcc -xc -c - -o v.o && ar r libv.a v.o", shell=True, check=True)
        assert build.value() == value


def test_a_name_that_would_be_read_as_code_is_refused(project):
    with pytest.raises(Broken, match="holds a quote"):
        nvcc.build(project.write('a" b.cu', ""), None)
