"""Where a C or C++ build finds what an installed wheel has for it."""

from pathlib import Path

_PREFIX = Path(__file__).parent


def cmake_prefix_path() -> str:
    """For CMAKE_PREFIX_PATH, so that find_package(cinn_like) works."""
    return str(_PREFIX)


def include_dir() -> str:
    """The folder that has <cinn_like/cinn_like.h>."""
    return str(_PREFIX / "include")


def runtime_library() -> str:
    """The static library that runs .cinn files. Link it with -lstdc++ -lm."""
    return str(_PREFIX / "lib/libcinn_like_runtime.a")
