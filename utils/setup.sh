# Sourced by the scripts beside it. Each function installs only what is missing.

set -euo pipefail
root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
venv=$root/build/venv

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so these packages are taken to be present: $*" >&2
    return
  fi
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

install_python_packages() {
  # The copy is made last, so an interrupted installation is taken up again.
  cmp -s "$root/utils/requirements.txt" "$venv/requirements.txt" && return
  echo "Installing Python packages in $venv"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check -r "$root/utils/requirements.txt"
  cp "$root/utils/requirements.txt" "$venv"
}

# Prints the path of the CUDA Toolkit's ptxas, or else of the one in NVIDIA's Python package.
find_ptxas() {
  local packaged=$root/build/nvcc/nvidia/cu13/bin/ptxas
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v ptxas && return
  if [[ ! -x $packaged ]]; then
    echo "Installing ptxas in $root/build/nvcc" >&2
    "$venv/bin/pip" install -q --disable-pip-version-check --no-deps --upgrade \
      --target "$root/build/nvcc" nvidia-cuda-nvcc==13.0.88 >&2 || return
  fi
  echo "$packaged"
}
