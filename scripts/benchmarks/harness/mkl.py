"""Lets PyTorch's matmuls use all of a processor that is not Intel's.

MKL takes its fastest kernels only if a function of its own says that the vendor is Intel. A library
that is loaded before it can answer in its place, which doubles float32 matmuls on an AMD EPYC with
AVX-512. MKL still asks the processor which instructions it has.
"""

import subprocess
from pathlib import Path

SOURCE = 'extern "C" int mkl_serv_intel_cpu_true() { return 1; }'


def environment(folder: Path) -> dict[str, str]:
    library = folder.resolve() / "any_vendor.so"
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", str(library)]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return {"LD_PRELOAD": str(library)}
