#!/usr/bin/env bash
# serve.sh [FLAGS]: serves $MODEL, which is a path or a repository on the hub.
set -euo pipefail

model=${MODEL:?}
model=${model/#\~\//$HOME/}
flag=-hf
if [[ -e $model || $model == [./]* || ($model == *.gguf && $model != *:*) ]]; then
    flag=-m
fi
exec "$(dirname "$0")/../build/lockstep" serve "$flag" "$model" "$@"
