#!/usr/bin/env bash
# Train the shipped experts and record their demonstrations: bash experts/make.sh [ENV...]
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
for env in "$@"; do
  # shellcheck disable=SC2046 # the options are separate words
  mairl expert "$env" $(options "$env") --out "$runs/$env" --force
  snapshots=("$runs/$env"/snapshots/*.npz)
  cp "${snapshots[-1]}" "$here/$env-policy.npz"
  mairl record "$runs/$env" --episodes 200 --seed 0 --out "$here/$env-demos.npz" --force
done
