import subprocess

from conftest import need
from gpuvet.programs.support import fat_binaries
from gpuvet.toolchain.nvrtc import nvrtc


def test_a_fat_binary_is_byte_for_byte_what_nvidias_tool_makes(tmp_path):
    beside = nvrtc().library.parents[1] / "bin/fatbinary"
    tool = beside if beside.exists() else need("fatbinary", "pip install 'cuda-toolkit[nvcc]'")
    cubin, made = tmp_path / "kernels.cubin", tmp_path / "kernels.fatbin"
    cubin.write_bytes((nvrtc().start(None, "sm_90").result() / "cubin").read_bytes())
    image = f"--image3=kind=elf,sm=90,file={cubin}"
    subprocess.run([tool, "-64", "--compress=false", f"--create={made}", image], check=True)
    assert fat_binaries.of(fat_binaries.entry(cubin.read_bytes(), 90)) == made.read_bytes()
