# shellcheck shell=bash
# The frameworks and the test tools, each in a folder of its own under $GRADCHECK_CACHE. The versions
# are those that corpora/faults was recorded with.

# Sets `python`, `conda_packages` and `pip_packages`. What has no pip packages needs conda.
packages_of() {
  python=3.12 pip_packages=()
  case $1 in
    torch) conda_packages=(pytorch-cpu=2.13 numpy) pip_packages=('torch==2.13.*' numpy) ;;
    jax) conda_packages=(jax=0.10.2 'jaxlib=*=cpu*') pip_packages=(jax==0.10.2) ;;
    tensorflow) conda_packages=(tensorflow-cpu=2.19.1) pip_packages=(tensorflow-cpu==2.19.1) ;;
    mlx) conda_packages=(mlx=0.31.1 numpy) pip_packages=('mlx[cpu]==0.31.1' numpy) ;;
    triton) conda_packages=(triton=3.6 pytorch-cpu=2.13 numpy) pip_packages=('triton==3.6.*' 'torch==2.13.*' numpy) ;;
    tools) conda_packages=(numpy jsonschema ruff mypy scikit-build-core pip) pip_packages=("${conda_packages[@]}") ;;
    wheel) conda_packages=(g{xx,fortran}_linux-64=13 sysroot_linux-64=2.28 cmake ninja cli11 fmt nlohmann_json
      'openblas=*=pthreads*' scikit-build-core pip auditwheel patchelf) ;;
    # The ends of the range in docs/install.md.
    torch-oldest) python=3.9 conda_packages=(pytorch-cpu=2.4 numpy=1.26) ;;
    torch-newest) python=3.13 conda_packages=(pytorch-cpu=2.14 numpy) ;;
    jax-oldest) python=3.10 conda_packages=(jax=0.5 'jaxlib=*=cpu*' absl-py numpy=1.26) ;;
    tensorflow-oldest) python=3.10 conda_packages=(tensorflow-cpu=2.16 numpy=1.26) ;;
    mlx-oldest) python=3.11 conda_packages=(mlx=0.30 numpy=1.26) ;;
    numpy-oldest) python=3.9 conda_packages=(numpy=1.26) ;;
    numpy-newest) python=3.15 conda_packages=(numpy) ;;
  esac
  # The Python package is tested inside each framework's environment.
  conda_packages+=(pytest pytest-xdist)
}

ensure_python_environment() {
  local name=$1 folder=$GRADCHECK_CACHE/$1 python conda_packages pip_packages installer
  packages_of "$name"
  [[ $(cat "$folder/.installed" 2>/dev/null) == "${conda_packages[*]}" ]] && return 0
  echo "Installing ${conda_packages[*]} in $folder" >&2
  mkdir -p "$GRADCHECK_CACHE"
  for installer in micromamba mamba conda python3; do
    has_command "$installer" || continue
    rm -rf "$folder"
    if [[ $installer == python3 ]]; then
      ((${#pip_packages[@]} > 0)) && python3 -m venv "$folder" &&
        "$folder/bin/python" -m pip install -q "${pip_packages[@]}" pytest pytest-xdist
    else
      "$installer" create -q -y -p "$folder" --override-channels -c conda-forge "python=$python" "${conda_packages[@]}"
    fi >&2 </dev/null && echo "${conda_packages[*]}" >"$folder/.installed" && return 0
  done
  ((${#pip_packages[@]} > 0)) || echo "$name comes from conda-forge, with micromamba, mamba or conda" >&2
  return 1
}

ensure_node_packages() {
  local folder=$GRADCHECK_CACHE/node
  cmp -s "$ROOT/scripts/node/package.json" "$folder/.installed" && return 0
  echo "Installing TensorFlow.js and the JavaScript linters in $folder" >&2
  mkdir -p "$folder" && cp "$ROOT/scripts/node/package.json" "$folder/" &&
    (cd "$folder" && npm install --ignore-scripts --no-audit --no-fund --loglevel=error >&2 </dev/null) &&
    cp "$folder/package.json" "$folder/.installed"
}

# Outside CI, the tests of a framework that cannot be installed are skipped.
ensure_frameworks() {
  local name
  for name in node torch jax tensorflow mlx; do
    if [[ $name == node ]]; then ensure_node_packages; else ensure_python_environment "$name"; fi && continue
    echo "WARNING: $name could not be installed, so its tests will be SKIPPED" >&2
    [[ -z ${CI:-} ]] || return 1
  done
}
