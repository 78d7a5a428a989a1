# Sourced by a trial. Starts it again in namespaces of its own, where only loopback exists and every
# process ends with the trial, and gives it a scratch folder, $lab, and a grid to join.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
build=${JINNI_TESTBED_BUILD:-$checkout/target/debug}
export PATH=$build:$PATH:/usr/sbin:/sbin

if (($$ != 1)); then
    # Root keeps its own powers, which cgroups and Slurm need.
    ((EUID == 0)) && [[ -z ${needs_user_namespace:-} ]] || as_root=--map-root-user
    exec unshare ${as_root:-} --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi
ip link set lo up
lab=$(mktemp -d)
mount -t tmpfs lab "$lab"
tidy_up() { :; }
trap 'status=$?; cd /; tidy_up; umount -l "$lab"; rmdir "$lab"; exit $status' EXIT
export JINNI_HOME=$lab/admin

# Waits until a command succeeds.
await() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.2
    done
}

fail() {
    tail -n 20 "$lab"/*.log >&2
    echo "FAILED: $*" >&2
    exit 1
}

# expect WHAT FOUND WANTED
expect() {
    [[ $2 == "$3" ]] || fail "$1: found '$2', wanted '$3'"
    echo "ok: $1: $2"
}

# Starts a lookup and a broker, and sets $token.
start_grid() {
    jinni up --new --slots 0 --name hub 2>"$lab/hub.log" &
    await grep -q serving "$lab/hub.log"
    token=$(jinni invite)
}

# Prints some attributes of the host with this name, and fails if there is none.
attributes() {
    local name=$1
    shift
    jinni hosts --json | jq -er --arg name "$name" \
        '.[] | select(.name == $name) | [.attributes[$ARGS.positional[]]] | join(" ")' --args "$@"
}
