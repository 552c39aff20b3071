#!/usr/bin/env bash
# Runs a cluster on loopback, to try the shared tier on one machine. Ctrl-C stops it.
# Arguments: a file that has the password, and a port for each of at least three primaries.
# $SERVER and $CLI name the programs: redis-server and redis-cli, unless they are Valkey's.
set -euo pipefail
if (($# < 4)); then
  echo "Usage: $0 PASSWORD_FILE PORT PORT PORT..." >&2
  exit 2
fi
config=$(realpath "$(dirname "$0")/server.conf")
REDISCLI_AUTH=$(head -n 1 "$1" | tr -d '\r')
export REDISCLI_AUTH
shift

folder=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}" 2>/dev/null; wait; rm -rf "$folder"' EXIT

# Until the node at a port answers a command with some text.
await() {
  local port=$1 text=$2
  shift 2
  until "${CLI:-redis-cli}" -p "$port" "$@" 2>/dev/null | grep -q "$text"; do
    kill -0 "${servers[-1]}"
    ((SECONDS < 60))
    sleep 0.1
  done
}

for port; do
  mkdir "$folder/$port"
  # In a file and in hex, so that the password is not in the process list and needs no quoting.
  cat - "$config" >"$folder/$port/conf" <<TEXT
bind 127.0.0.1
port $port
dir $folder/$port
maxmemory ${MAXMEMORY:-1gb}
requirepass "$(printf %s "$REDISCLI_AUTH" | od -An -v -tx1 | tr -d '\n' | sed 's/ /\\x/g')"
loglevel warning
TEXT
  "${SERVER:-redis-server}" "$folder/$port/conf" >&2 &
  servers+=($!)
  await "$port" PONG ping
done
"${CLI:-redis-cli}" --cluster create "${@/#/127.0.0.1:}" --cluster-yes >&2
for port; do await "$port" cluster_state:ok cluster info; done
echo "redis://127.0.0.1:$1"
wait
