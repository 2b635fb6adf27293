#!/usr/bin/env bash
# All that needs an NVIDIA GPU: the shipped models' training, then checks and timings. It has been
# rehearsed on a CPU, under Python 3.12 and torch 2.11, and has not run on a GPU.
#
#   benchmarks/gpu.sh pack PHOTOS    for a machine with no network: fill runs/carry with folders
#                                    that travel one at a time (wheels, photos/1, photos/2, ...)
#   benchmarks/gpu.sh install OUT    there: add those wheels to its torch, OpenCV, ONNX and nvcc
#   benchmarks/gpu.sh train OUT      train every model at once, for MINUTES (20) and a little more
#   benchmarks/gpu.sh checks OUT     pycuda, FP16 and timings, with the weights in models/
#
# Training starts from the weights in runs/trained, or else the shipped ones, and leaves new ones
# and their logs in OUT. It wants 16 cores. Where commands are cut off, start it with setsid: it is
# over when OUT/done exists. To rehearse on a CPU:
#   DEVICE=cpu MINUTES=0.05 BATCH=2 DATA=photos PYTHON=.venv/bin/python benchmarks/gpu.sh train OUT
set -euo pipefail
cd "$(dirname "$0")/.."
step=$1 folder=$2 carry=runs/carry packages=runs/packages
python=${PYTHON:-python3}
export PYTHONPATH=$PWD:$PWD/$packages

pack() {
    local pip=(.venv/bin/python -m pip download --quiet --constraint requirements.txt --no-deps)
    local bytes=0 photo part
    rm -rf $carry
    while IFS= read -r -d '' photo; do # in order, so that the same photos are held out
        bytes=$((bytes + $(stat -c %s "$photo")))
        part=$carry/photos/$((bytes / (32 << 20) + 1))
        mkdir -p $part && cp "$photo" $part/
    done < <(find "$folder" -type f -print0 | LC_ALL=C sort -z)
    "${pip[@]}" --dest $carry/wheels --python-version "${TARGET_PYTHON:-3.12}" --only-binary :all: \
        av pydantic pydantic-core annotated-types typing-inspection typing-extensions \
        torch-pruning tensorboardX pytools mako platformdirs siphash24
    "${pip[@]}" --dest $carry/wheels pycuda
}

install() {
    local pip=("$python" -m pip install --quiet --no-index --no-deps --upgrade --target "$packages")
    "${pip[@]}" $carry/wheels/*.whl
    # It takes minutes to compile, and only the checks need it.
    setsid "${pip[@]}" --no-build-isolation $carry/wheels/pycuda* >"$folder/pycuda.log" 2>&1 &
}

latest() {
    for place in "$folder" runs/trained models; do
        [ ! -f "$place/$1.safetensors" ] || { echo "$place/$1.safetensors" && return; }
    done
}

# fit NAME PERCENT_OF_THE_TIME BATCH CROP WORKERS RATE COMMAND...
fit() {
    $python -m edgesr "${@:7}" --init "$(latest "$1")" --out "$folder/new/$1.safetensors" --force \
        --data "${DATA:-$carry/photos}" --device "${DEVICE:-cuda}" --seed "${SEED:-10}" \
        --minutes "$(awk "BEGIN { print ${MINUTES:-20} * $2 / 100 }")" \
        --set "data.batch=${BATCH:-$3}" --set "data.crop=$4" --set "data.workers=$5" \
        --set "optimizer.learning_rate=$6" --set 'data.zooms=[1,0.85,0.7]' --set data.memory_mb=16000 \
        --set schedule.warmup_steps=200 --set schedule.validate_every=4000 >>"$folder/$1.log" 2>&1
    mv "$folder/new/$1.safetensors" "$folder/"
}

# One small network would leave most of a GPU idle, so they share it.
train() {
    # glibc would map fresh pages for every batch, which takes a quarter of a worker's time.
    export OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=2000000000 MALLOC_TRIM_THRESHOLD_=4000000000
    rm -f "$folder/done"
    fit casr-x2 100 24 320 3 3e-3 train casr-x2 &
    fit casr-video 97 24 256 3 2.5e-3 train casr-video &
    fit cbjscc-nano 100 24 352 1 1.5e-3 train cbjscc-nano &
    fit casr-teacher 55 10 352 1 1.2e-3 train casr-teacher &
    local teacher=$!
    fit casr-nano 60 40 352 4 3e-3 train casr-nano || true
    wait $teacher || true
    fit casr-nano 35 40 352 4 1e-3 distill --teacher "$(latest casr-teacher)" --student casr-nano \
        --beta 0 --set distill.truth=1.5 || true
    wait
    touch "$folder/done"
}

checks() {
    $python -m pytest -rs tests/hardware/test_gpu.py | tee "$folder/checks.log" || true
    $python -m benchmarks.cuda | tee -a "$folder/checks.log"
}

case $step in
pack) pack ;;
install | train | checks) mkdir -p "$folder" && $step ;;
*)
    echo "Unknown step $step. Use pack, install, train or checks." >&2
    exit 2
    ;;
esac
