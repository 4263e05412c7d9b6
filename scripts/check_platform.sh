#!/usr/bin/env bash
# Installs the wheel on the oldest or the newest Python and torch that pyproject.toml admits, and
# trains, resumes, scores, predicts and exports there: scripts/check_platform.sh oldest|newest
#
# Interpreters come from conda-forge through $CONDA. Each environment takes about 7 GB, and is kept
# in $PLATFORMS_DIR. NEWEST_PYTHON=3.14 holds Python back, for a release that torch or
# onnxruntime lacks as yet.
set -euo pipefail
cd "$(dirname "$0")/.."

floor() { sed -n "s/^$1>=\([0-9.]*\)\".*/\1/p" pyproject.toml; }
case "${1:-}" in
  oldest)
    python="python=$(floor 'requires-python = "')"
    torch=("torch==$(floor ' *"torch')" "torchvision==$(floor ' *"torchvision')")
    ;;
  newest) python="python${NEWEST_PYTHON:+=$NEWEST_PYTHON}" torch=(torch torchvision) ;;
  *) echo "Usage: $0 oldest|newest" >&2 && exit 2 ;;
esac

home=${PLATFORMS_DIR:-$PWD/build/platforms}/$1
[ -d "$home" ] || "${CONDA:-micromamba}" create -qy -p "$home" --override-channels -c conda-forge "$python" pip
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# From a copy, since setuptools would pack what an earlier build left in build/lib.
mkdir "$work/source"
git ls-files -z | tar -c --null -T - | tar -x -C "$work/source"
cd "$work"
export PATH=$home/bin:$PATH UNPOOLX_BACKEND=native
unset PYTHONPATH
python -m pip wheel -q --no-deps ./source
python -m pip uninstall -qy unpoolx
formats=(pt2 onnx) extra="[onnx]"
if ! python -m pip index versions onnxruntime > /dev/null; then
  echo "onnxruntime has no release for $(python -V), so ONNX export is left out."
  formats=(pt2) extra=""
fi
python -m pip install -q --upgrade "${torch[@]}" "$(echo unpoolx-*.whl)$extra"

unpoolx train model=segnet_basic model.width=0.25 data.train_images=8 data.val_images=4 \
  data.test_images=4 trainer.max_steps=2 trainer.workers=1 run_dir=run
unpoolx train resume=run trainer.max_steps=4
grep -q '"step": 4' run/metrics.json
unpoolx eval checkpoint=run
python -c "from PIL import Image; Image.radial_gradient('L').save('photo.png')"
unpoolx predict checkpoint=run input=photo.png out=masks
test -s masks/photo.png
for format in "${formats[@]}"; do
  unpoolx export checkpoint=run "out=model.$format"
  test -s "model.$format"
done
echo "Passed: $(python -V), torch $(python -c 'import torch; print(torch.__version__)')," \
  "$(${CXX:-c++} --version | head -n 1); exported ${formats[*]}"
