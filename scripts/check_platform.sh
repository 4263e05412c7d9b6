#!/usr/bin/env bash
# Runs the tests with every extra, on the lowest Python and packages that pyproject.toml admits or
# on the newest. Before them, the wheel trains, resumes, scores, predicts and exports there.
#
#   scripts/check_platform.sh oldest|newest [PYTEST_ARGUMENTS...]
#
# Interpreters come from conda-forge through $CONDA. Each environment takes about 7 GB, and is kept
# in $PLATFORMS_DIR for the next run, which brings it up to date.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1:-}" in
  oldest)
    version=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml) resolution=lowest-direct
    ;;
  newest) version=${NEWEST_PYTHON:-3.14} resolution=highest ;; # the last that onnxruntime supports
  *) echo "Usage: $0 oldest|newest [PYTEST_ARGUMENTS...]" >&2 && exit 2 ;;
esac
home=$(realpath -m "${PLATFORMS_DIR:-build/platforms}/$1-$version")
shift

[ -d "$home" ] ||
  "${CONDA:-micromamba}" create -qy -p "$home" --override-channels -c conda-forge "python=$version" pip
export PATH=$home/bin:$PATH
unset PYTHONPATH
python -m pip install -q uv
# From pyproject.toml: as the wheel's, our dependencies would not count as direct.
uv pip install -q --python "$home" --upgrade --resolution "$resolution" --all-extras -r pyproject.toml

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# From a copy, since setuptools would pack what an earlier build left in build/lib.
mkdir "$work/source"
git ls-files -z | tar -c --null -T - | tar -x -C "$work/source"
uv pip install -q --python "$home" --no-deps --reinstall "$work/source"

(
  cd "$work"
  export UNPOOLX_BACKEND=native
  unpoolx train model=segnet_basic model.width=0.25 data.train_images=8 data.val_images=4 \
    data.test_images=4 trainer.max_steps=2 trainer.workers=1 run_dir=run
  unpoolx train resume=run trainer.max_steps=4
  grep -q '"step": 4' run/metrics.json
  unpoolx eval checkpoint=run
  python -c "from PIL import Image; Image.radial_gradient('L').save('photo.png')"
  unpoolx predict checkpoint=run input=photo.png out=masks
  test -s masks/photo.png
  for format in pt2 onnx; do
    unpoolx export checkpoint=run "out=model.$format"
    test -s "model.$format"
  done
)

python -m pytest "$@"
echo "Passed: $(python -V), torch $(python -c 'import torch; print(torch.__version__)')," \
  "$(${CXX:-c++} --version | head -n 1)"
