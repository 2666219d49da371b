"""Whatever a command line asks for is chosen, or named with the reason why not."""

import os

import pytest

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.suite import catalog, selection

PLAIN = "@program(oracle=print, cases={'n': [1, 2]})\ndef run(): ...\n"


@pytest.fixture
def choose(project, monkeypatch):
    monkeypatch.chdir(project.path)

    def choose(*args, level="standard"):
        found = selection.select(catalog.Catalog(config.load(None)), args, level)
        return [case.id for case in found.cases], "\n".join(found.notes)

    return choose


def test_an_id_that_also_means_something_else_narrows_no_path(project, choose):
    project.program("m2/p2.py", PLAIN)
    project.program("m2/other.py", PLAIN)
    assert set(choose("m2", "p2")[0]) == {*choose("m2")[0], *choose("p2")[0]}
    ids, notes = choose("m2", "m2/other[n=1]")
    assert ids == ["m2/other[n=1]"] and "3 of the 4 cases in m2" in notes


def test_an_id_after_two_colons_narrows_its_own_path_alone(project, choose):
    project.program("a/x.py", PLAIN)
    project.program("b/x.py", PLAIN)
    assert choose("a/x.py::x[n=1]", "b")[0] == ["b/x[n=1]", "b/x[n=2]", "a/x[n=1]"]
    with pytest.raises(UserError, match="a holds no p2/seq5"):
        choose("a::p2/seq5")


def test_a_folder_that_hides_a_built_in_area_says_so(project, choose):
    project.program("memory/x.py", PLAIN)
    assert "not as the built-in area" in choose("memory")[1]


@pytest.mark.parametrize("arg", ["mine/big.py", "mine/big", "big", "mine/big.py::big"])
def test_a_named_program_above_the_level_runs_at_its_lowest(project, choose, arg):
    project.write("gpuvet.toml", "programs = ['mine']")
    project.program("mine/big.py", "@program(oracle=print, cases={'n': [3]}, level='full')\n" + PLAIN)
    assert choose("p2/seq5[n=1]", arg, level="smoke")[0] == ["p2/seq5[n=1]", "mine/big[n=1]", "mine/big[n=2]"]


def test_what_a_folder_or_an_area_loses_to_the_level_is_named(project, choose):
    project.program("mine/big.py", PLAIN)
    ids, notes = choose("mine", "apps", "p2/seq5[n=1]", level="smoke")
    assert ids == ["p2/seq5[n=1]"] and "mine/big" in notes and "apps/cull" in notes


def test_an_area_keeps_to_the_level_though_a_program_elsewhere_has_its_name(project, choose):
    project.program("mine/apps.py", PLAIN)
    ids, notes = choose("mine", "apps", "graphs", "p2/seq5[n=1]", level="smoke")
    assert ids == ["p2/seq5[n=1]"] and all(name in notes for name in ("mine/apps", "apps/cull", "graphs/built"))


@pytest.mark.parametrize(
    "text",
    [
        "auto main() -> int { return 0; }",
        'extern "C" signed\nmain /* here */ (void) {}',
        "int (main)(int, char **) {}",
        "int ma\\\nin() {}",
        "#define ENTRY main // for now\nint ENTRY() {}",
        '#include "frame/start.h"',
        'char quote = \'"\'; const char *url = "a//b"; __device__ void f(); int32_t main() {}',
    ],
)
def test_a_main_however_it_is_spelled(project, choose, text):
    project.write("mine/a.cu", text)
    project.write("mine/frame/start.h", "int main() {}")
    assert choose("mine") == choose("mine/a.cu") == (["mine/a"], "")


def test_kernels_that_only_mention_a_main_are_no_program(project, choose):
    project.program("mine/a.py", PLAIN)
    project.write("mine/a.cu", "// int main() is gone\nstruct S { __device__ int main(); };\nint i = s.main(), main;")
    assert choose("mine") == (["mine/a[n=1]", "mine/a[n=2]"], "")


def test_a_program_is_found_behind_a_long_import_or_when_it_is_named(project, choose):
    project.write("mine/a.py", "from gpuvet import (\n    program as check,\n)\n" + PLAIN.replace("program", "check"))
    project.write("mine/b.py", "from a import check\n" + PLAIN.replace("program", "check"))
    ids, notes = choose("mine")
    assert ids == ["mine/a[n=1]", "mine/a[n=2]"] and "b.py: no @program was found" in notes
    assert choose("mine/b.py")[0] == ["mine/b[n=1]", "mine/b[n=2]"]


def test_all_else_in_a_folder_is_named_unless_a_program_uses_it(project, choose, monkeypatch):
    source = project.program("mine/a.py", "import helper\n" + PLAIN + PLAIN).read_text()
    project.write("mine/a.cu", '#include "part.cu"')
    for name in ("helper.py", "part.cu", "x.cuh", "README.md", "__init__.py", ".git/config"):
        project.write(f"mine/{name}", "")
    for name in ("b.PY", "c.py.txt", "d.cpp", "lone.cu", ".hidden/e.py", "locked/f.py", "../far/g.py"):
        project.write(f"mine/{name}", source)
    (project.path / "mine/wide.py").write_text(source, encoding="utf-16")
    (project.path / "mine/link").symlink_to("../far")
    os.mkfifo(project.path / "mine/pipe.py")
    scandir = os.scandir  # root may read any folder
    monkeypatch.setattr(os, "scandir", lambda path: scandir("/absent" if str(path).endswith("locked") else path))
    project.write("gpuvet.toml", "programs = ['mine']")
    for args in (["mine"], []):
        named = {line.split(": ")[1].rpartition("/")[2] for line in choose(*args)[1].splitlines()}
        assert named == {
            "a.py",
            "b.PY",
            "c.py.txt",
            "d.cpp",
            "lone.cu",
            ".hidden",
            "locked",
            "wide.py",
            "link",
            "pipe.py",
        }


@pytest.mark.parametrize("paths", [[], ["mine"]])
def test_many_ids_take_one_pass_over_the_cases(project, choose, monkeypatch, paths):
    project.program("mine/a.py", PLAIN.replace("[1, 2]", "range(6000)"))
    indexed, index = [], selection._index
    monkeypatch.setattr(selection, "_index", lambda cases: indexed.append(1) or index(cases))
    ids = [f"mine/a[n={n}]" for n in range(6000)]
    assert choose(*paths, *ids)[0] == ids and len(indexed) <= 2
