"""The card, real or simulated, and the environment in which every step runs."""

import ctypes
import os
from pathlib import Path
from typing import Any

from harness import command

from . import ROOT

SIMULATED_GPU = ROOT / "simulated_gpu"
SIMULATED_NAME = "Mock GPU"
# Values of CUdevice_attribute.
SM_COUNT, MAJOR, MINOR = 16, 75, 76


def find_card(rehearsal: bool) -> dict[str, Any] | None:
    """Asks the driver itself, since containers often lack nvidia-smi."""
    try:
        cuda = ctypes.CDLL(str(SIMULATED_GPU / "libcuda.so.1") if rehearsal else "libcuda.so.1")
        look_up = cuda.cuGetProcAddress_v2
    except (OSError, AttributeError):
        return None

    def succeeds(name: str, *arguments: Any) -> bool:
        address = ctypes.c_void_p()
        look_up(name.encode(), ctypes.byref(address), 2000, ctypes.c_uint64(0), None)
        function = ctypes.CFUNCTYPE(ctypes.c_int)
        return address.value is not None and function(address.value)(*arguments) == 0

    def attribute(which: int) -> int:
        value = ctypes.c_int()
        succeeds("cuDeviceGetAttribute", ctypes.byref(value), which, device)
        return value.value

    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if not (succeeds("cuInit", 0) and succeeds("cuDeviceGet", ctypes.byref(device), 0)):
        return None
    succeeds("cuDeviceGetName", name, len(name), device)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {
        "name": name.value.decode(),
        "arch": f"sm_{attribute(MAJOR)}{attribute(MINOR)}",
        "sms": attribute(SM_COUNT),
        "driver_cuda_version": version.value,
    }


def environment(rehearsal: bool) -> dict[str, str]:
    """Nothing of a build or of the caller's own settings for cinn_like may stand in for ours."""
    ignored = ("CINN_LIKE", "GTEST_", "PYTEST_", "BUILD_DIR")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}

    def prepend(name: str, *folders: Path) -> None:
        variables[name] = os.pathsep.join([*map(str, folders), *filter(None, [os.getenv(name)])])

    variables |= command.cuda_variables()
    variables |= {"CINN_LIKE_TEST_DEVICE": "cuda", "CINN_LIKE_CUDA_STRICT": "1"}
    variables |= {"PYTHONUNBUFFERED": "1"}
    prepend("PYTHONPATH", ROOT / "python")
    if rehearsal:
        # The stand-in for NVRTC calls the real one.
        nvrtc = Path(variables["CINN_LIKE_NVRTC"] or SIMULATED_GPU)
        prepend("LD_LIBRARY_PATH", SIMULATED_GPU, nvrtc if nvrtc.is_dir() else nvrtc.parent)
        variables |= {
            "CINN_LIKE_NVRTC": str(SIMULATED_GPU / "libnvrtc_with_ptx.so"),
            "CINN_LIKE_CUBLASLT": "libcuda.so.1",
            "CINN_LIKE_TEST_REHEARSAL": "1",
            "JAX_PLATFORMS": "cpu",
        }
    return variables
