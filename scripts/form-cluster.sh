#!/bin/sh
# Join the nodes that are named into one cluster, with a replica for each primary. compose.yaml runs it at every start.
set -e
if redis-cli -h "$1" cluster info | grep -q '^cluster_known_nodes:1\b'; then
  # shellcheck disable=SC2046
  exec redis-cli --cluster create $(printf '%s:6379 ' "$@") --cluster-replicas 1 --cluster-yes
fi
# Nodes remember each other by address, and new containers have new ones.
for other in "$@"; do
  address=$(getent hosts "$other" | cut -d ' ' -f 1)
  for node in "$@"; do
    redis-cli -e -h "$node" cluster meet "$address" 6379
  done
done
