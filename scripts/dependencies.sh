# Sourced by the other scripts. Each function installs only what is missing, and reports on standard
# error, so that the standard output of scripts/run is the program's own.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD_DIR=$(realpath -m "${BUILD_DIR:-$ROOT/build}")
VENV=$ROOT/.deps/venv

BUILD_PACKAGES=(
  g++ cmake ninja-build ccache pkg-config python3-venv ca-certificates
  libabsl-dev libgoogle-glog-dev libgflags-dev libprotobuf-dev protobuf-compiler
  libgtest-dev libgmock-dev libonnx-dev libzip-dev libxxhash-dev nlohmann-json3-dev
  python3-xstatic-dagre
)

fail() {
  echo "$*" >&2
  exit 1
}

# install_packages PACKAGE...
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so it is taken to have the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) == installed\ * ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  # One broken source should not stop us: the install fails if it was one that we need.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# install_wheels GROUP [PIP_OPTION...]: a dependency group of pyproject.toml, into the venv.
install_wheels() {
  local group=$1 pins stamp=$VENV/$1.installed
  shift
  # The system's Python is the one that python3-venv serves, whatever comes first on PATH.
  [[ -x $VENV/bin/pip ]] || /usr/bin/python3 -m venv "$VENV" >&2
  pins=$("$VENV/bin/python" -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["dependency-groups"][sys.argv[1]], sep="\n")
' "$group" <"$ROOT/pyproject.toml")
  [[ -f $stamp && $(<"$stamp") == "$pins" ]] && return
  echo "Installing ${pins//$'\n'/ }" >&2
  # Most of PyTorch's modules are never imported, so they are not compiled ahead.
  "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@" \
    --requirement <(echo "$pins") >&2
  echo "$pins" >"$stamp"
}

# Whether the folder holds NVRTC and the headers of CUDA 12.8 or later, which knows every target.
is_cuda_root() {
  local version
  version=$(awk '$1 == "#define" && $2 == "CUDA_VERSION" { print $3 }' "$1/include/cuda.h" \
    2>/dev/null) || return 1
  ((version >= 12080)) && [[ -f $1/include/nvrtc.h && -d $1/include/nvtx3 ]] &&
    compgen -G "$1/lib*/libnvrtc.so.1[23]" >/dev/null
}

# Sets CUDA_ROOT to a toolkit, or else to NVIDIA's wheels.
install_cuda() {
  for CUDA_ROOT in ${CUDA_HOME:+"$CUDA_HOME"} /usr/local/cuda; do
    is_cuda_root "$CUDA_ROOT" && return
  done
  CUDA_ROOT=$ROOT/.deps/nvidia/cu13
  is_cuda_root "$CUDA_ROOT" || rm -f "$VENV/cuda.installed"
  install_wheels cuda --no-deps --upgrade --target "$ROOT/.deps"
}

# configure [CMAKE_OPTION...]: installs what the build needs, and configures it if that has not been
# done for this CUDA.
configure() {
  install_packages "${BUILD_PACKAGES[@]}"
  install_cuda
  local setting=CINN_LIKE_CUDA_INCLUDE_DIR:PATH=$CUDA_ROOT/include
  if [[ ! -f $BUILD_DIR/build.ninja ]] || ! grep -qxF "$setting" "$BUILD_DIR/CMakeCache.txt"; then
    cmake -S "$ROOT" -B "$BUILD_DIR" -G Ninja --log-level=WARNING -D "$setting" "$@" >&2
  fi
}

# configure_sanitized address|thread: the same for a build with sanitizers, beside the ordinary one.
configure_sanitized() {
  install_packages clang-19 libclang-rt-19-dev llvm-19
  BUILD_DIR=$BUILD_DIR-$1
  configure -D CMAKE_CXX_COMPILER=clang++-19 -D CINN_LIKE_SANITIZE="$1"
  export UBSAN_OPTIONS=print_stacktrace=1
}

# build [TARGET...]: everything by default.
build() {
  cmake --build "$BUILD_DIR" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target "${@:-all}" | sed -u '/Re-checking globbed directories\|^ninja: no work to do/d' >&2
}
