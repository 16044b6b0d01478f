# shellcheck shell=bash
# What ./dev does before each command. Every step is skipped when it is current.

root=$PWD

base_packages=(
  build-essential ccache cmake flatbuffers-compiler git libcli11-dev libflatbuffers-dev
  libgtest-dev libzstd-dev ninja-build nlohmann-json3-dev python3 python3-venv shellcheck xz-utils
  zlib1g-dev
)
llvm_packages=(
  clang-22 clang-format-22 clang-tidy-22 liblld-22-dev libmlir-22-dev lld-22 llvm-22-dev
  llvm-22-tools mlir-22-tools
)

fail() {
  printf 'dev: %s\n' "$@" >&2
  exit 1
}

as_root() {
  if [[ $EUID -eq 0 ]]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "sudo is not installed, so run this as root and try again: $*"
  fi
}

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    [[ -n ${MLIR_DIR:-} ]] && return
    fail "only Debian and Ubuntu are set up automatically." \
      "Install the equivalents of: ${base_packages[*]}" \
      "Then set MLIR_DIR to the lib/cmake/mlir folder of an MLIR 22 build."
  fi

  local package wanted=("${base_packages[@]}") missing=()
  [[ -n ${MLIR_DIR:-} ]] || wanted+=("${llvm_packages[@]}")
  for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}"
  as_root apt-get update -q
  if [[ -z ${MLIR_DIR:-} && $(apt-cache policy libmlir-22-dev) != *Candidate:\ [0-9]* ]]; then
    fail "this distribution does not package MLIR 22 (libmlir-22-dev)." \
      "Add LLVM's own repository for version 22 (see https://apt.llvm.org) and try again," \
      "or set MLIR_DIR to the lib/cmake/mlir folder of an MLIR 22 build with lld and NVPTX."
  fi
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qy --no-install-recommends "${missing[@]}"
}

# The pinned packages have wheels for these versions of Python.
find_python() {
  local python
  for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
    if "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  fail "Partita needs Python 3.11 to 3.14. Install one, or name its interpreter in PYTHON."
}

install_python_packages() {
  local requirements=(-r requirements/dev.txt) stamp=.venv/partita-installed python state
  command -v nvcc >/dev/null || requirements+=(-r requirements/nvcc.txt)
  state=$({ echo "$root" "${requirements[@]}" && cat requirements/* pyproject.toml; } | sha256sum)
  [[ -f $stamp && $(<$stamp) == "$state" ]] && return

  # Scripts in a virtual environment name its path, so one that has moved is made again.
  if ! .venv/bin/pip --version &>/dev/null; then
    python=$(find_python)
    "$python" -m venv --clear .venv
  fi
  echo "Installing Python packages into .venv"
  .venv/bin/python -m pip install -q "${requirements[@]}"
  .venv/bin/python -m pip install -q --no-deps --no-build-isolation -e .
  echo "$state" >$stamp
}

activate() {
  local wheel_toolkit=("$root"/.venv/lib/python*/site-packages/nvidia/cu13/bin)
  export PATH=$root/.venv/bin:$PATH:${wheel_toolkit[0]}
  export PYTHONPATH=$root/python:$root${PYTHONPATH:+:$PYTHONPATH}
}

configure() {
  if [[ -n ${MLIR_DIR:-} ]]; then
    [[ $MLIR_DIR == /* ]] || MLIR_DIR=${invoked_from:?}/$MLIR_DIR
    [[ -f $MLIR_DIR/MLIRConfig.cmake ]] ||
      fail "MLIR_DIR names $MLIR_DIR, which holds no MLIRConfig.cmake."
  fi
  install_system_packages
  # A linked .venv belongs to another checkout, which keeps it current.
  [[ -L .venv ]] || install_python_packages
  activate

  local options=(${MLIR_DIR:+"-DMLIR_DIR=$MLIR_DIR"}) stamp=build/dev-options
  command -v clang++-22 >/dev/null ||
    options+=("-DCMAKE_C_COMPILER=${CC:-cc}" "-DCMAKE_CXX_COMPILER=${CXX:-c++}")
  [[ -f build/build.ninja && -f $stamp && $(<$stamp) == "$root ${options[*]}" ]] && return
  # The cache would remember the folders of the MLIR that was used before.
  rm -f build/CMakeCache.txt
  cmake --preset default --log-level=WARNING "${options[@]}"
  echo "$root ${options[*]}" >$stamp
}

build() {
  configure
  cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
