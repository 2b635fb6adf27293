#!/usr/bin/env bash
# All that needs an NVIDIA GPU, in steps of under ten minutes each. It has not run on one.
#
#   benchmarks/gpu.sh pack PHOTOS     here: fill runs/carry with what an offline machine lacks
#                                     beside torch, the usual scientific packages and nvcc
#   benchmarks/gpu.sh STEP OUT        there, in this order: teacher, student, codec, checks
#
# Training starts from the shipped weights and leaves new ones in OUT. To rehearse on a CPU:
#   DEVICE=cpu MINUTES=0.05 BATCH=2 PYTHON=.venv/bin/python benchmarks/gpu.sh teacher OUT
set -euo pipefail
cd "$(dirname "$0")/.."
step=$1 out=$2 carry=runs/carry
python=${PYTHON:-python3}

if [ "$step" = pack ]; then
    mkdir -p $carry/photos && cp -r "$out"/. $carry/photos
    pip=(.venv/bin/python -m pip download --quiet --constraint requirements.txt --no-deps)
    "${pip[@]}" --dest $carry/wheels --python-version "${TARGET_PYTHON:-3.12}" --only-binary :all: \
        pydantic pydantic-core annotated-types typing-inspection typing-extensions torch-pruning \
        tensorboardX pytools mako platformdirs siphash24
    "${pip[@]}" --dest $carry/source pycuda
    exit
fi

if [ -z "${PYTHON:-}" ] && [ ! -d $carry/packages ]; then
    $python -m pip install --quiet --no-index --no-deps --target $carry/packages $carry/wheels/*.whl
fi
export PYTHONPATH=$PWD:$PWD/$carry/packages
options=(--data "$carry/photos" --device "${DEVICE:-cuda}" --set schedule.compile=false)
options+=(--set "data.batch=${BATCH:-128}" --set data.crop=256 --set schedule.validate_every=500)
edgesr() { $python -m edgesr "$@" "${options[@]}"; }
minutes() { awk "BEGIN { print ${MINUTES:-7} * $1 }"; }

case $step in
teacher)
    edgesr train casr-teacher --init casr-teacher --out "$out/casr-teacher.safetensors" --minutes "$(minutes 1)"
    cp "$out/casr-teacher.safetensors" $carry/
    ;;
student)
    teacher=(--teacher "$carry/casr-teacher.safetensors")
    edgesr distill "${teacher[@]}" --student casr-nano --out "$out/student.safetensors" --minutes "$(minutes 0.4)"
    edgesr prune "$out/student.safetensors" "${teacher[@]}" --rounds 4 --out "$out/casr-nano.safetensors" --minutes "$(minutes 0.6)"
    ;;
codec)
    edgesr train cbjscc-nano --init cbjscc-nano --out "$out/cbjscc-nano.safetensors" --minutes "$(minutes 1)"
    ;;
checks)
    $python -m pip install --quiet --no-index --no-deps --no-build-isolation --target $carry/packages $carry/source/* ||
        echo "pycuda did not build, so its test is skipped." >&2
    $python -m pytest -rs tests/hardware/test_gpu.py | tee "$out/tests.txt"
    $python -m benchmarks.cuda | tee "$out/cuda.txt"
    ;;
*)
    echo "Unknown step $step. Use pack, teacher, student, codec or checks." >&2
    exit 2
    ;;
esac
