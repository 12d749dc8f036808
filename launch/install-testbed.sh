#!/usr/bin/env bash
# Installs the Debian packages that launch/testbed.py requires. Run as root.
set -euo pipefail

missing=()
for package in iproute2 util-linux hostname munge slurmctld slurmd slurm-client libpmix-dev; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

# The test bed starts private daemons, so the system services must start neither on installation nor at boot.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
for package in "${missing[@]}"; do
    case $package in
        munge | slurmctld | slurmd) update-rc.d "$package" disable ;;
    esac
done
