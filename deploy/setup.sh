#!/bin/sh
# Installs what edgesr.pyz needs on a Jetson, once for all bundles.
#
#   sudo sh setup.sh [--jetpack 4|5|6|7] [--dry-run]
#
# The packages go into /opt/edgesr, where edgesr.pyz looks for them, so JetPack's own Python
# packages stay as they are. edgesr.pyz finds nvcc and sets its locale by itself.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
prefix=${EDGESR_PREFIX:-/opt/edgesr}
release=${EDGESR_RELEASE_FILE:-/etc/nv_tegra_release}
jetpack=
dry_run=
no_deps=
wheel=0.37.1

fail() {
    echo "Error: $*" >&2
    exit 1
}

step() {
    echo "+ $*"
    [ -n "$dry_run" ] || "$@"
}

while [ $# -gt 0 ]; do
    case $1 in
        --jetpack) [ $# -gt 1 ] || fail "--jetpack needs 4, 5, 6 or 7."; jetpack=$2; shift ;;
        --dry-run) dry_run=yes ;;
        *) fail "unknown option $1. Usage: sudo sh setup.sh [--jetpack 4|5|6|7] [--dry-run]" ;;
    esac
    shift
done

if [ -z "$jetpack" ]; then
    [ -r "$release" ] || fail "$release is missing, so this is no Jetson. In a container, pass --jetpack."
    l4t=$(sed -n '1s/^# R\([0-9]*\) .*REVISION: \([0-9]*\).*/\1.\2/p' "$release")
    case $l4t in
        32.7) jetpack=4 ;;
        32.*) fail "L4T $l4t has a TensorRT older than 8.2. Upgrade to JetPack 4.6.1 or later." ;;
        35.*) jetpack=5 ;;
        36.*) jetpack=6 ;;
        38.* | 39.*) jetpack=7 ;;
        *) fail "there are no pinned versions for L4T $l4t. Install numpy, pillow, pyzmq, onnxruntime and pycuda yourself, then run doctor." ;;
    esac
fi

case $jetpack in
    4) pip=21.3.1 setuptools=59.6.0 pycuda=2020.1 no_deps=--no-deps ;;
    5) pip=25.0.1 setuptools=69.5.1 pycuda=2022.2.2 ;;
    6) pip=25.0.1 setuptools=69.5.1 pycuda=2024.1.2 ;;
    7) pip=25.0.1 setuptools=80.10.2 pycuda=2026.1 wheel=0.45.1 ;;
    *) fail "--jetpack needs 4, 5, 6 or 7, not $jetpack." ;;
esac
[ -n "$dry_run" ] || [ "$(id -u)" = 0 ] || fail "this needs root: sudo sh setup.sh"

# pip compiles pycuda, which needs nvcc and the CUDA libraries; JetPack leaves both off the paths.
export PATH="/usr/local/cuda/bin:$PATH"
export LD_LIBRARY_PATH="/usr/local/cuda/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive
[ -n "$dry_run" ] || command -v nvcc >/dev/null || fail "nvcc is missing: sudo apt install nvidia-jetpack"
umask 022

python=$prefix/bin/python
step apt-get update
step apt-get install --yes --no-install-recommends build-essential python3-dev python3-pip python3-venv \
    python3-gi gir1.2-gstreamer-1.0 gstreamer1.0-tools gstreamer1.0-libav gstreamer1.0-rtsp \
    gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad gstreamer1.0-plugins-ugly
step /usr/bin/python3 -m venv --system-site-packages "$prefix"
step "$python" -m pip install --no-cache-dir "pip==$pip" "setuptools==$setuptools" "wheel==$wheel"
step "$python" -m pip install --no-cache-dir ${no_deps:+"$no_deps"} --requirement "$here/jetpack$jetpack.txt"
# Against the numpy above: an isolated build would fetch another, and on a Nano compile it.
step "$python" -m pip install --no-cache-dir --no-build-isolation "pycuda==$pycuda"
[ -n "$dry_run" ] || echo "Set up. Next: python3 edgesr.pyz doctor"
