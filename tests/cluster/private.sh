#!/usr/bin/env bash
# Runs a command among three hosts, 10.77.0.1 to 10.77.0.3, in namespaces that no traffic leaves and nothing outlives.
set -euo pipefail
if [[ ${1:-} != --inside ]]; then
  exec unshare --net --mount --pid --uts --fork --mount-proc --kill-child "$0" --inside "$@"
fi
shift
mkdir -p /run/netns
mount -t tmpfs tmpfs /run/netns
mount -t tmpfs tmpfs /dev/shm
hostname localhost
ip link set lo up
ip link add br0 type bridge
ip addr add 10.77.0.254/24 dev br0
ip link set br0 up
for i in 1 2 3; do
  ip netns add h$i
  ip link add v$i type veth peer name eth0 netns h$i
  ip link set v$i master br0 up
  ip -n h$i addr add 10.77.0.$i/24 dev eth0
  ip -n h$i link set eth0 up
  ip -n h$i link set lo up
done
# Not exec, because the first process of a namespace must reap its orphans.
"$@"
