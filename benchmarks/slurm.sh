#!/usr/bin/env bash
# Test deploy/slurm.py on a one-node Slurm cluster in a separate network namespace.
# Run as root, with Debian's slurm-wlm and munge installed. It takes a minute.
set -euo pipefail
[ "${1:-}" = inside ] || exec unshare --net "$0" inside
deploy=$(realpath "$(dirname "$0")/../deploy")
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm resolves nothing on a host with 127.0.0.1 alone

cd "$(mktemp -d)"
trap 'kill $(jobs -p); wait; rm -rf "$PWD"' EXIT
export SLURM_CONF=$PWD/slurm.conf
cat >slurm.conf <<CONF
ClusterName=trial
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
mungekey --create --keyfile munge.key
munged --foreground --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" \
    --pid-file "$PWD/munge.pid" --seed-file "$PWD/munge.seed" 2>munged.log &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D 2>slurmctld.log &
slurmd -D 2>slurmd.log &

python -c 'from fieldlink.studies import simulate_scene; simulate_scene(".", (128, 128), 12)'
job=(cube --fields fields.gpkg --label crop --cloud CLOUD)
python "$deploy/slurm.py" --jobs 2 --cores 1 --interface lo "${job[@]}" --out slurm
fieldlink map "${job[@]}" --out local >/dev/null 2>&1
grep -q 'Registered to: *tls://' slurm-*.out
cmp slurm/labels.tif local/labels.tif
[ -z "$(squeue --noheader)" ]
echo "Workers joined over TLS, the map equals a local one, and no job is left."
