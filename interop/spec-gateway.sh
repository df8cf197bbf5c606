#!/bin/sh
# Runs the official suite's server scenarios against a stdio server behind `mcpkeep run --http`.
# Usage: spec-gateway.sh MCPKEEP SERVER, from this folder.
set -eu
scratch=$(mktemp -d)
"$1" run --http 0 --no-auth --state-dir "$scratch" -- "$2" 2>"$scratch/log" &
gateway=$!
trap 'kill $gateway; wait; rm -rf "$scratch"' EXIT

url=
for _ in $(seq 100); do
	sleep 0.1
	url=$(sed -n 's/^serving \([^ ]*\) .*/\1/p' "$scratch/log")
	[ -z "$url" ] || break
done
[ -n "$url" ] || { cat "$scratch/log"; exit 1; }

for revision in 2025-11-25 2026-07-28; do
	node_modules/.bin/conformance server --url "$url" --requirements $revision
done
