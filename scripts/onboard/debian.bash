# Takes Debian's packages for any architecture, without root and without changing this computer's own apt. Needs $scratch.

# unpack_debian RELEASE ARCH FOLDER PACKAGE... unpacks the packages and all that they depend on.
unpack_debian() {
  local release=$1 arch=${2/x86_64/amd64} folder=$3 state package
  arch=${arch/aarch64/arm64}
  state=$scratch/apt-$release-$arch
  shift 3
  if [ ! -d "$state" ]; then
    mkdir -p "$state"/{lists/partial,archives/partial,empty}
    # Ubuntu 22.04 and older don't have the keys of Debian 12. As with pip, it is HTTPS that vouches for the files.
    echo "deb [trusted=yes] ${G1_DEBIAN_MIRROR:-https://deb.debian.org/debian} $release main" >"$state/sources.list"
    touch "$state/status"
    cat >"$state/apt.conf" <<END
APT { Architecture "$arch"; Architectures { "$arch"; }; Install-Recommends false; Sandbox::User "$(id -un)"; };
Acquire::Languages none;
Dir { State "$state"; State::status "$state/status"; Cache "$state"; };
Dir::Etc { SourceList "$state/sources.list"; SourceParts "$state/empty"; Parts "$state/empty"; };
Dir::Etc { Preferences "$state/status"; PreferencesParts "$state/empty"; };
END
    apt-config dump | grep -i '^Acquire::https\?::Proxy' >>"$state/apt.conf" || true
    private_apt "$state" update
  fi
  private_apt "$state" install --download-only --yes "$@"
  mkdir -p "$folder"
  for package in "$state"/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder"
    rm "$package"
  done
}

private_apt() {
  APT_CONFIG=$1/apt.conf apt-get "${@:2}" >>"$1/log" 2>&1 && return
  grep '^[EW]:' "$1/log" >&2
  echo "Debian's packages could not be downloaded. Check the network, or set G1_DEBIAN_MIRROR to a mirror's address." >&2
  exit 2
}
