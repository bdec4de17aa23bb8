# Sourced by the scripts beside it. Each function installs only what is missing.

set -euo pipefail
root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
venv=$root/build/venv

# Prints the address from which apt takes this suite of Debian's, if any.
find_mirror() {
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $1" | sed -n '1s,/$,,p'
}

# Prints the path of a copy of apt's sources with the security archive of the same mirror. Fails if
# apt has that archive already, or if this is not Debian 12.
add_security_archive() {
  local mirror sources=$root/build/sources.list
  mirror=$(find_mirror bookworm)
  [[ -n $mirror && -z $(find_mirror bookworm-security) ]] || return
  echo "Also reading $mirror-security, for this installation only" >&2
  mkdir -p "$root/build"
  echo "deb $mirror-security bookworm-security main" >"$sources"
  [[ ! -f /etc/apt/sources.list ]] || cat /etc/apt/sources.list >>"$sources"
  echo "$sources"
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so these packages are taken to be present: $*" >&2
    return
  fi
  local package sources missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  # LLVM 22 is in the security archive alone, which a root made by debootstrap does not list.
  if ! apt-get --simulate install "${missing[@]}" &>/dev/null && sources=$(add_security_archive); then
    apt+=(-o "Dir::Etc::SourceList=$sources")
    "${apt[@]}" update
  fi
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

# Prints the path of a file of the CUDA Toolkit or, without one, of these packages of NVIDIA's.
find_cuda_file() {
  local file=$1 folder=$root/build/cuda/${1##*/}
  local installed=${CUDA_HOME:-/usr/local/cuda}/$file packaged=$folder/nvidia/cu13/$file
  if [[ -e $installed ]]; then
    echo "$installed"
    return
  fi
  if [[ ! -e $packaged ]]; then
    echo "Installing ${*:2} in $folder" >&2
    "$venv/bin/pip" install -q --disable-pip-version-check --no-deps --upgrade \
      --target "$folder" "${@:2}" >&2 || return
  fi
  echo "$packaged"
}

# Prints the folder of XLA's FFI headers. They are those of the oldest JAX that we support, as XLA
# refuses a handler that was built with newer ones.
find_xla_headers() {
  local package=jaxlib==0.10.2 scratch
  local folder=$root/build/xla/${package#*==}
  if [[ ! -d $folder ]]; then
    echo "Installing the headers of $package in $folder" >&2
    mkdir -p "${folder%/*}"
    scratch=$(mktemp -d -p "${folder%/*}")
    "$venv/bin/pip" install -q --disable-pip-version-check --no-deps --target "$scratch" \
      $package >&2 && mv -T "$scratch/jaxlib/include" "$folder"
    rm -rf "$scratch"
  fi
  [[ -d $folder ]] && echo "$folder"
}

# Prints a Python for the package's tests: $PYTHON, or else one with PyTorch for the CPU, which
# conda-forge has and PyPI has not. Without a conda client, the cases that need it are skipped.
find_torch_python() {
  local folder=$root/build/torch packages=$root/utils/torch-requirements.txt client
  client=$(command -v micromamba || command -v mamba || command -v conda || true)
  if [[ -n ${PYTHON-} || -z $client ]]; then
    echo "${PYTHON:-$venv/bin/python}"
    return
  fi
  if ! cmp -s "$packages" "$folder/requirements.txt"; then
    echo "Installing PyTorch, JAX, transformers and vLLM in $folder" >&2
    rm -rf "$folder"
    "$client" create -q -y -p "$folder" -c conda-forge --file "$packages" >&2 || return
    sed -n 's/^# pip: //p' "$packages" |
      xargs -L 1 "$folder/bin/python" -m pip install -q --disable-pip-version-check >&2 || return
    cp "$packages" "$folder/requirements.txt"
  fi
  echo "$folder/bin/python"
}
