#!/usr/bin/env bash
# Makes an image that stands in for the official Python one, for engines that can pull nothing.
# Usage, as root: stand_in.sh IMAGE
set -euo pipefail

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=python3-venv,ca-certificates,wget bookworm "$root" >/dev/null
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,locale,man}

# Builds trust whom this machine trusts, which matters behind a proxy.
bundle=/etc/ssl/certs/ca-certificates.crt
cp "$bundle" "$root$bundle"
tar -C "$root" -c . | docker import --change "ENV SSL_CERT_FILE=$bundle PIP_CERT=$bundle" \
  --change "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" - "$1"
