"""The CUDA kernels compile. NVRTC needs neither a driver nor a GPU."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import gpupca

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")


@pytest.fixture(scope="module")
def headers():
    package = find_spec("nvidia")
    for folder in package.submodule_search_locations if package else ():
        for header in Path(folder).glob("*/include/cuda_fp16.h"):
            return header.parent
    return pytest.skip("CUDA's headers are not installed")


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_every_kernel_compiles(architecture, headers):
    source = (Path(gpupca.__file__).parent / "backend" / "cuda" / "kernels.cu").read_text()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    options = [f"--gpu-architecture={architecture}".encode(), f"-I{headers}".encode()]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (int(status), log.strip(b" \0")) == (0, b"")
    binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, binary)
    names = re.findall(r"__global__ void (?:__launch_bounds__\S+ )?(\w+)", source)
    assert names
    assert all(name.encode() in binary for name in names)
