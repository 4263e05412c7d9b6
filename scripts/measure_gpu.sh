#!/usr/bin/env bash
# What `make gpu` runs: builds the kernels, tests them, times the ops, the models and the training
# loop, and rewrites their tables. With `cpu` it rehearses that at small sizes, and changes no record.
# CAMVID names that set's folder, which is otherwise downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."
export UNPOOLX_BACKEND=native
device=${1:-cuda} python=${PYTHON:-python}

if [ "$device" = cuda ]; then
  out=results graphs=(--graphs)
  tests=(tests/ops tests/test_gpu.py -k "cuda or test_gpu")
  ops=(--seconds 0.02)
  models=(--models segnet_basic segnet enet --batch-size 8 --without default-allocator)
  loop=(--models segnet enet --steps 2000) # long enough for compile=auto
else
  out=build/rehearsal graphs=()
  tests=(tests/ops/test_eager.py)
  ops=(--seconds 0.001)
  models=(--models segnet_basic --size 32 32 --precision bfloat16 --without default-allocator)
  loop=(--batch-size 1 --steps 4)
fi

"$python" -m unpoolx train model=enet trainer.max_steps=1 "trainer.device=$device" "run_dir=$(mktemp -d)"
"$python" -m pytest -q -n 4 "${tests[@]}"

measure() { "$python" "scripts/$1.py" --device "$device" --out "$out/$2.json" "${@:3}"; }
mkdir -p "$out"
measure benchmark ops_cuda "${ops[@]}" --only models
measure benchmark ops_cuda_graphs "${ops[@]}" "${graphs[@]}" --only headline models
measure benchmark_models models_cuda "${models[@]}" --work traffic training memory --seconds 1
measure benchmark_commands commands_cuda "${loop[@]}" --only loop ${CAMVID:+--root "$CAMVID"}

"$python" scripts/speed_tables.py "$out"
[ "$device" != cuda ] || "$python" scripts/zoo_page.py
