#!/usr/bin/env bash
# What `make alfworld` runs: examples/alfworld/run.sh FOLDER [--set KEY=VALUE]...
# Every stage goes on where it stopped. docs/alfworld.md describes the run.
set -euo pipefail
out=${1:?Give a folder for the results.}
shift
method=${METHOD:-trackrl}
run=$out/$method
warm=(--set "policy.model=$out/sft/model")

stage() { printf '\n== %s\n' "$*" >&2; }

echo "This takes two to three hours on two cores. After a stop, give the same command again." >&2

stage "1 of 5: the warm start, about 20 minutes"
trainer sft alfworld-small --out "$out/sft" --set environment.max_turns=20 "$@"

stage "2 of 5: training with $method, up to two hours"
if [[ $method != grpo ]]; then
    if [[ -n ${SKILLRL:-} ]]; then
        ledger import "$run" "$SKILLRL" --author SkillRL --reason "SkillRL's published bank." > /dev/null
    else
        echo "The library starts with the planted hints alone. To add SkillRL's published bank, as the" \
            "shipped run did, set SKILLRL to its file; docs/alfworld.md says where that is." >&2
    fi
fi
trainer run alfworld-small --out "$run" --set "method=$method" --set "bank=$(dirname "$0")/planted.json" \
    "$@" "${warm[@]}"

stage "3 of 5: the warm start on the unseen games, up to 12 minutes"
trainer eval alfworld-small --out "$run" --label "warm start" --set environment.max_turns=50 "$@" "${warm[@]}"

stage "4 of 5: the trained policy on the unseen games, up to 25 minutes"
trainer eval "$run" --set environment.max_turns=50 "$@" "${warm[@]}"

stage "5 of 5: the results"
replay summary "$run"
replay compare "$run" --against "warm start"
replay report "$run" --out "$run/report.html"
