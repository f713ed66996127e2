#!/usr/bin/env bash
# Train the shipped experts and record their demonstrations: bash experts/make.sh [WORLD...]
set -euo pipefail
here=$(dirname "$0")
runs=${RUNS:-runs/shipped}

options() {
  case $1 in
    simple_spread) echo --steps 1.5e7 --ent-coef 0.01 --seed 100 ;;
    simple_speaker_listener) echo --steps 1e7 --ent-coef 0.03 --algo mack_om --seed 100 ;;
    simple_push) echo --steps 1e7 --ent-coef 0.03 --seed 0 ;;
    simple_tag) echo --steps 1e7 --ent-coef 0.03 --identical false,false,false,false --seed 0 ;;
  esac
}

[ $# -gt 0 ] || set -- simple_spread simple_speaker_listener simple_push simple_tag
for world in "$@"; do
  # shellcheck disable=SC2046 # the options are separate words
  mairl expert "$world" $(options "$world") --out "$runs/$world" --force
  snapshots=("$runs/$world"/snapshots/*.npz)
  cp "${snapshots[-1]}" "$here/$world-policy.npz"
  mairl record "$runs/$world" --episodes 200 --seed 0 --out "$here/$world-demos.npz" --force
done
