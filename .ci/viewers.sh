#!/usr/bin/env bash
# Runs the tests that need Chromium and the viewers' own parsers. Without those, `make test` skips them.
# Arguments go to pytest. With --install-only it stops after installing, so that a later `make test` runs them.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

missing=()
command -v chromium >/dev/null || missing+=(chromium fonts-dejavu-core)
command -v npm >/dev/null || missing+=(nodejs npm)
if ((${#missing[@]})); then
  apt-get update
  apt-get install -y --no-install-recommends "${missing[@]}"
fi
npm ci --prefix test/convert/viewers --ignore-scripts --no-audit --no-fund

# The tests skip without these, which must not pass for success here.
chromium --version
test -d test/convert/viewers/node_modules/@lichtblick/rosmsg
[ "${1:-}" = --install-only ] ||
  G1_WITH_TEST_TOOLS=1 scripts/in-env python -m pytest test/analysis/test_page.py test/convert/test_view.py "$@"
