#!/usr/bin/env bash
# Runs an aarch64 command in ROOT, and in this computer's FOLDER. The emulator is registered for that command alone.
#   unshare --map-root-user --mount .ci/emulate.sh ROOT FOLDER COMMAND...
set -euo pipefail
root=$1 folder=$2
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
for shared in /dev /proc /sys "$folder"; do
  mount --rbind "$shared" "$root$shared"
done
PATH=/usr/local/bin:/usr/bin:/bin exec /usr/sbin/chroot "$root" env --chdir "$folder" "${@:3}"
