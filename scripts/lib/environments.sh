# shellcheck shell=bash
# The frameworks and the test tools, each in a folder of its own under $GRADCHECK_CACHE. The versions
# are those that corpora/faults was recorded with.

# Sets `conda_packages` and `pip_packages`.
packages_of() {
  case $1 in
    torch) conda_packages=(pytorch-cpu=2.13 numpy) pip_packages=('torch==2.13.*' numpy) ;;
    jax) conda_packages=(jax=0.10.2 'jaxlib=*=cpu*') pip_packages=(jax==0.10.2) ;;
    tensorflow) conda_packages=(tensorflow-cpu=2.19.1) pip_packages=(tensorflow-cpu==2.19.1) ;;
    mlx) conda_packages=(mlx=0.31.1 numpy) pip_packages=('mlx[cpu]==0.31.1' numpy) ;;
    triton) conda_packages=(triton=3.6 pytorch-cpu=2.13 numpy) pip_packages=('triton==3.6.*' 'torch==2.13.*' numpy) ;;
    tools) conda_packages=(numpy jsonschema ruff mypy scikit-build-core pip) pip_packages=("${conda_packages[@]}") ;;
  esac
  # The Python package is tested inside each framework's environment.
  conda_packages+=(pytest pytest-xdist) pip_packages+=(pytest pytest-xdist)
}

ensure_python_environment() {
  local name=$1 folder=$GRADCHECK_CACHE/$1 conda_packages pip_packages installer
  packages_of "$name"
  [[ $(cat "$folder/.installed" 2>/dev/null) == "${conda_packages[*]}" ]] && return 0
  echo "Installing ${conda_packages[*]} in $folder" >&2
  mkdir -p "$GRADCHECK_CACHE"
  for installer in micromamba mamba conda python3; do
    has_command "$installer" || continue
    rm -rf "$folder"
    if [[ $installer == python3 ]]; then
      python3 -m venv "$folder" && "$folder/bin/python" -m pip install -q "${pip_packages[@]}"
    else
      "$installer" create -q -y -p "$folder" --override-channels -c conda-forge python=3.12 "${conda_packages[@]}"
    fi >&2 </dev/null && echo "${conda_packages[*]}" >"$folder/.installed" && return 0
  done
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
