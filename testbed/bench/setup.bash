# Sourced by a benchmark. Builds `jinni` as a user would, in $JINNI_TESTBED_BUILD, and puts it on PATH.
set -euo pipefail
bench=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
checkout=$(realpath "$bench/../..")
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}
export JINNI_TESTBED_BUILD=$CARGO_TARGET_DIR/release
export PATH=$JINNI_TESTBED_BUILD:$JINNI_TESTBED_BUILD/examples:$PATH:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE=1
(cd "$checkout" && cargo build --quiet --release --locked)

# Runs cargo on the packages that have benchmarks. Together they ask for the features that `jinni`
# does, so what it has built is used again.
with_cargo() (
    cd "$checkout"
    cargo "$@" --quiet --locked --package=jinni-{cli,testbed,lookup,broker}
)

build_examples() {
    with_cargo build --release "${@/#/--example=}"
}

# Sets PYTHON to an interpreter that has the peers which these arguments to pip name, unless it is set.
install_peers() {
    [[ -z ${PYTHON:-} ]] || return 0
    local venv=$CARGO_TARGET_DIR/bench-venv
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    PYTHON=$venv/bin/python
}
