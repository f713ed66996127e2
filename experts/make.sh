#!/usr/bin/env bash
# Train the shipped experts and record their demonstrations: bash experts/make.sh [WORLD...]
set -euo pipefail
here=$(dirname "$0")
runs=${RUNS:-runs/shipped}

options() {
  case $1 in
    simple_spread) echo --steps 30_000_000 --identical false,false,false ;;
    simple_tag) echo --steps 10_000_000 --identical false,false,false,false ;;
    *) echo --steps 10_000_000 ;;
  esac
}

[ $# -gt 0 ] || set -- simple_spread simple_speaker_listener simple_push simple_tag
for world in "$@"; do
  # shellcheck disable=SC2046 # the options are separate words
  mairl expert "$world" $(options "$world") --seed 0 --out "$runs/$world" --force
  snapshots=("$runs/$world"/snapshots/*.npz)
  cp "${snapshots[-1]}" "$here/$world-policy.npz"
  mairl record "$runs/$world" --episodes 200 --seed 0 --out "$here/$world-demos.npz" --force
done
