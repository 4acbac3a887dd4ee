#!/bin/sh
# Give Numba, CuPy and Matplotlib a cache that this user can write, then run the command.
set -eu

image=$(dirname "$0")
# Numba does not notice every change of code, so each build has a cache of its own.
name="gpums-$(id -u)-$(cut -c 1-12 "$image/build-id")"

cache=
for place in "${GPUMS_CACHE_DIR:-/cache}" "${HOME:-}/.cache" "${TMPDIR:-/tmp}" /dev/shm; do
    # A cache holds code that we run: never take one that another user made.
    # shellcheck disable=SC2174,SC3067
    if mkdir -p -m 700 "$place/$name" 2>/dev/null && [ -O "$place/$name" ] &&
        [ -w "$place/$name" ]; then
        cache=$place/$name
        break
    fi
done
if [ -z "$cache" ]; then
    echo "gpums: no folder is writable for compiled code: mount one at /cache" >&2
    exit 1
fi

# Start from what the build compiled. The rename is atomic, for workers that start together.
if [ ! -d "$cache/compiled" ]; then
    copy=$(mktemp -d "$cache/copy.XXXXXX")
    cp -R "$image/cache/." "$copy"
    mv -T "$copy" "$cache/compiled" 2>/dev/null || rm -rf "$copy"
fi

export NUMBA_CACHE_DIR="${NUMBA_CACHE_DIR:-$cache/compiled/numba}"
export CUPY_CACHE_DIR="${CUPY_CACHE_DIR:-$cache/compiled/cupy}"
export CUDA_CACHE_PATH="${CUDA_CACHE_PATH:-$cache/compiled/cuda}"
export MPLCONFIGDIR="${MPLCONFIGDIR:-$cache/compiled/matplotlib}"
[ -w "${TMPDIR:-/tmp}" ] || export TMPDIR="$cache"

case "${1:-}" in
    gpums | dask | python | sh) exec "$@" ;;
    *) exec gpums "$@" ;;
esac
