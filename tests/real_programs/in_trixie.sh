#!/usr/bin/env bash
# Runs a command of this checkout in a root of Debian 13, whose Slurm is 24.11. Needs root and debootstrap.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD/.venv/trixie

if [ ! -x "$root/usr/sbin/slurmctld" ]; then
  # The libraries are those that this machine's Python needs.
  packages=slurmctld,slurmd,slurm-client,munge,libpmix2t64,iproute2,procps,openssh-server,openssh-client
  packages+=,libsqlite3-0,libffi8,libexpat1,libreadline8t64
  debootstrap --variant=minbase --include="$packages" trixie "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
  # Slurm's PMIx plugin opens the library by the name that only the development package gives it.
  (cd "$root/usr/lib/$(uname -m)-linux-gnu/pmix2/lib" && ln -sf libpmix.so.2 libpmix.so)
fi

python=$(readlink -f .venv/bin/python)
library=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
mkdir -p "$root$PWD" "$root$library" "$root$(dirname "$python")"
cp /etc/hosts "$root/etc/hosts"
cp -f "$python" "$root$python"
ln -sf "$python" "$root/usr/bin/python3"

# The mounts are the namespace's own, and go with it.
exec unshare --mount bash -c '
  root=$1; library=$2; shift 2
  for folder in /dev /proc /sys; do mount --rbind $folder "$root$folder"; done
  for folder in "$PWD" "$library"; do mount --bind "$folder" "$root$folder"; done
  exec chroot "$root" env --chdir="$PWD" PATH="$PWD/.venv/bin:/usr/sbin:/usr/bin" "$@"' bash "$root" "$library" "$@"
