#!/usr/bin/env bash
# All that needs an NVIDIA GPU, in steps of under ten minutes each. It has not run on one.
#
#   benchmarks/gpu.sh pack PHOTOS     here: fill runs/carry with 32 MiB of the photos, and with what
#                                     an offline machine lacks beside torch, OpenCV, ONNX and nvcc
#   benchmarks/gpu.sh pack-av .       here: fill it with PyAV alone, which x2 needs and which is
#                                     too large to travel with the photos; send it to `install`
#   benchmarks/gpu.sh STEPS OUT       there: any of teacher, nano, x2, video, codec and checks,
#                                     in that order and joined by commas
#
# Training starts from the shipped weights and leaves new ones in OUT. A step uses those of the
# steps before it, from OUT or from runs/trained. To rehearse on a CPU:
#   DEVICE=cpu MINUTES=0.05 BATCH=2 PYTHON=.venv/bin/python benchmarks/gpu.sh teacher,nano OUT
set -euo pipefail
cd "$(dirname "$0")/.."
steps=$1 out=$2 carry=runs/carry trained=runs/trained
python=${PYTHON:-python3}

pip=(.venv/bin/python -m pip download --quiet --constraint requirements.txt --no-deps)
wheels=(--dest "$carry/wheels" --python-version "${TARGET_PYTHON:-3.12}" --only-binary :all:)

if [ "$steps" = pack-av ]; then
    rm -rf $carry && "${pip[@]}" "${wheels[@]}" av
    exit
elif [ "$steps" = pack ]; then
    rm -rf $carry && mkdir -p $carry/photos
    room=$((32 << 20))
    while IFS= read -r -d '' photo; do
        room=$((room - $(stat -c %s "$photo")))
        [ $room -lt 0 ] || cp "$photo" $carry/photos/
    done < <(find "$out" -type f -print0 | shuf -z --random-source=models/casr-nano.safetensors)
    "${pip[@]}" "${wheels[@]}" \
        pydantic pydantic-core annotated-types typing-inspection typing-extensions torch-pruning \
        tensorboardX pytools mako platformdirs siphash24
    "${pip[@]}" --dest $carry/source pycuda
    exit
fi

# Outside runs/carry, which is replaced each time that it is sent.
packages=runs/packages
if [ -z "${PYTHON:-}" ]; then
    $python -m pip install --quiet --no-index --no-deps --upgrade --target $packages $carry/wheels/*.whl
fi
export PYTHONPATH=$PWD:$PWD/$packages
mkdir -p "$out" $trained

# The newest weights of a model.
latest() {
    for folder in "$out" $trained models; do
        [ ! -f "$folder/$1.safetensors" ] || { echo "$folder/$1.safetensors" && return; }
    done
}

# train NAME MINUTES BATCH COMMAND...
train() {
    $python -m edgesr "${@:4}" --init "$(latest "$1")" --out "$out/new.safetensors" --force \
        --data "${DATA:-$carry/photos}" --device "${DEVICE:-cuda}" --minutes "${MINUTES:-$2}" \
        --set "data.batch=${BATCH:-$3}" --set data.crop=256 --set schedule.validate_every=500
    cp "$out/new.safetensors" "$trained/$1.safetensors"
    mv "$out/new.safetensors" "$out/$1.safetensors"
    rm -r "$out/new.run"
}

for step in ${steps//,/ }; do
    case $step in
    install) ;;
    teacher) train casr-teacher 4 64 train casr-teacher ;;
    nano) train casr-nano 4 64 distill --teacher "$(latest casr-teacher)" --student casr-nano ;;
    # Their batches are made on the host, by an encoder and by optical flow, so they are smaller.
    x2) train casr-x2 4 32 train casr-x2 ;;
    video) train casr-video 5 24 train casr-video ;;
    codec) train cbjscc-nano 4 64 train cbjscc-nano ;;
    checks)
        $python -m pip install --quiet --no-index --no-deps --no-build-isolation --target $packages $carry/source/* ||
            echo "pycuda did not build, so its test is skipped." >&2
        $python -m pytest -rs tests/hardware/test_gpu.py | tee "$out/tests.txt"
        $python -m benchmarks.cuda | tee "$out/cuda.txt"
        ;;
    *)
        echo "Unknown step $step. Use pack, pack-av, install, teacher, nano, x2, video, codec or checks." >&2
        exit 2
        ;;
    esac
done
