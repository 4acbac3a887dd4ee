#!/bin/sh
# Pin the image's packages anew from pyproject.toml. Needs uv; add --upgrade for newer versions.
set -eu
cd "$(dirname "$0")/.."

pin() {
    uv pip compile --quiet --no-annotate --custom-compile-command docker/pin.sh \
        --python-version 3.11 --python-platform x86_64-manylinux_2_36 --only-binary :all: \
        pyproject.toml --extra cluster --extra formats "$@"
}
pin --output-file docker/requirements.txt "$@"
pin --output-file docker/requirements-cuda.txt --extra cuda13 \
    --constraints docker/requirements.txt "$@"
