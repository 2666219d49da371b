"""Whether the host's compiler and the target's bindings fit its driver and GPU."""

from gpuvet.result import Facts
from gpuvet.toolchain.nvrtc import INSTALL_12, INSTALL_13

SOFTWARE_ARCH = "compute_75"


def arch(facts: Facts) -> str:
    return SOFTWARE_ARCH if facts.software else f"sm_{facts.capability}"


def misfit(facts: Facts, nvrtc: tuple[int, int], architectures: list[int]) -> str | None:
    """What does not fit, with the command that mends it. `facts` may be those of a probe that stopped early."""
    if facts.software or not facts.driver:
        return None
    major, compiler = facts.driver // 1000, "NVRTC {}.{}".format(*nvrtc)
    driver = f"the driver supports CUDA {facts.cuda}"
    if major < 12:
        return f"{driver}; gpuvet needs CUDA 12 (driver 525) or newer"
    if nvrtc[0] > major:
        return f"{driver} and cannot load what {compiler} builds. On the host: {INSTALL_12}"
    if int(facts.bindings.partition(".")[0]) > major:
        install = f"pip install 'cuda-bindings=={major}.*'"
        return f"{driver}, too old for cuda-bindings {facts.bindings}. On the target: {install}"
    if facts.code == "ptx" and nvrtc[0] * 1000 + nvrtc[1] * 10 > facts.driver:
        older = f", or on the host: {INSTALL_13}" if major >= 13 else ", or a newer driver"
        return f'{driver} and cannot read the PTX of {compiler}. Use code = "cubin"{older}'
    if facts.attributes and facts.capability not in architectures:
        newer = INSTALL_13 if nvrtc[0] < 13 else "pip install --upgrade 'cuda-toolkit[nvrtc,cudart,cccl,crt]'"
        install = INSTALL_12 if facts.capability < min(architectures) else newer
        return f"{compiler} cannot build for this GPU, an sm_{facts.capability}. On the host: {install}"
    return None
