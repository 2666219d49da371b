"""The layers, the guest's needs, and the wheel."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

import gpuvet
from conftest import ROOT

BELOW = {
    "programs": {"programs", "guest_runner", "oracles"},
    "guest_runner": {"guest_runner", "oracles"},
    "oracles": {"oracles"},
}
# The folders of harness/, each with those that it may import. All may import the files beside them.
ROOMS = {
    "toolchain": set(),
    "shim": set(),
    "targets": set(),
    "reports": set(),
    "suite": {"toolchain"},
    "run": {"shim", "suite", "targets", "toolchain"},
    "selftest": {"run", "reports", "suite", "targets", "toolchain"},
    "trace": {"run", "shim", "targets"},
    "diagnose": {"trace", "run", "reports", "suite", "targets", "toolchain"},
    "fuzz": {"diagnose", "run", "reports", "suite", "toolchain"},
    "plugin": {"run", "reports", "suite"},
    "commands": {"diagnose", "fuzz", "selftest", "trace", "run", "reports", "suite", "targets", "toolchain"},
}
LIBRARIES = {"programs": {"numpy", "cuda", "torch", "triton"}, "guest_runner": {"numpy", "cuda"}, "oracles": {"numpy"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", BELOW)
def test_imports_point_down_and_the_guest_needs_only_numpy_and_the_bindings(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for top, *rest in imports(path):
            if top == "gpuvet":
                assert rest[0] in {*BELOW[layer], *gpuvet.__all__}, path
            else:
                assert top in sys.stdlib_module_names | LIBRARIES[layer], path


def test_imports_between_the_rooms_of_the_harness_point_one_way():
    harness = ROOT / "harness"
    assert {path.parent.name for path in harness.glob("*/*.py")} == set(ROOMS)
    for index, below in enumerate(ROOMS.values()):
        assert below <= set(list(ROOMS)[:index])
    for path in harness.rglob("*.py"):
        room = path.relative_to(harness).parts[0]
        allowed = {"commands", "plugin"} if room == "main.py" else {room, *ROOMS.get(room, ())}
        assert {rest[0] for top, *rest in imports(path) if top == "gpuvet" and rest} & set(ROOMS) <= allowed, path


def test_an_area_of_programs_imports_only_itself_support_and_the_public_api():
    for path in (ROOT / "programs").glob("*/*.py"):
        for top, *rest in imports(path):
            if top == "gpuvet" and rest[0] == "programs":
                assert rest[1] in (path.parent.name, "support"), path
            elif top == "gpuvet" and path.parent.name != "support":
                assert rest[0] in ("oracles", *gpuvet.__all__), path


def test_the_supervisor_needs_only_the_standard_library():
    for path in (ROOT / "guest_runner/supervisor").glob("*.py"):
        assert {name[0] for name in imports(path)} <= sys.stdlib_module_names, path


@pytest.mark.slow
def test_the_wheel_runs_the_suite_from_any_folder(tmp_path):
    source = tmp_path / "source"
    for folder in ("harness", *BELOW):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = {path.relative_to(source) for path in source.rglob("*") if path.is_file()}
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {f"gpuvet/{file}".replace("harness/", "") for file in files} <= set(zipfile.ZipFile(wheel).namelist())
    shutil.rmtree(source)

    # A new environment that borrows our libraries. A path entry does not run the hook of our editable install.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel], check=True
    )
    (packages,) = (tmp_path / "env/lib").glob("python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "nvidia").symlink_to(f"{sysconfig.get_path('purelib')}/nvidia")
    (tmp_path / "elsewhere").mkdir()
    done = subprocess.run(
        [tmp_path / "env/bin/gpuvet", "run", "--target", "software", "p2/streams", "-vv"],
        cwd=tmp_path / "elsewhere",
        env=os.environ | {"PYTHONPATH": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0 and "site-packages/gpuvet/programs/p2/streams.py" in done.stdout, done.stdout
