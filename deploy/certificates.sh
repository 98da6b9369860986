#!/usr/bin/env bash
# Create the TLS keys of one cluster, and a Dask configuration that requires them.
# Usage: deploy/certificates.sh NEW_DIRECTORY [PATH_OF_THAT_DIRECTORY_ON_THE_NODES]
set -euo pipefail

directory=${1:?Name a new directory for the keys.}
umask 077
mkdir -- "$directory"
cd -- "$directory"
mount_path=${2:-$PWD}
mount_path=${mount_path//\'/\'\'}

run_quietly() { output=$("$@" 2>&1) || { echo "$output" >&2 && false; }; }
new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
run_quietly openssl req -x509 "${new_key[@]}" -days 365 -subj "/CN=fieldlink authority" \
    -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
run_quietly openssl req "${new_key[@]}" -subj /CN=fieldlink -keyout key.pem -out request.pem
run_quietly openssl x509 -req -in request.pem -CA ca.pem -CAkey ca.key -set_serial 1 -days 365 \
    -extfile <(echo authorityKeyIdentifier=keyid) -out cert.pem
rm ca.key request.pem # so no other certificate can ever be signed

cat >dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: '$mount_path/ca.pem'
      scheduler: &keys {cert: '$mount_path/cert.pem', key: '$mount_path/key.pem'}
      worker: *keys
      client: *keys
  nanny:
    pre-spawn-environ: # lets a worker reuse freed memory
      MALLOC_MMAP_THRESHOLD_: 33554432
      MALLOC_TRIM_THRESHOLD_: 67108864
YAML
echo "On every machine: export DASK_CONFIG=${2:-$PWD}/dask.yaml"
