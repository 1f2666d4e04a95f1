#!/bin/sh
# Runs containerd and a kubelet as process 1 of private PID, mount and UTS namespaces, so that every shim,
# container and mount ends with this script. The working directory holds their configuration.
#
# Takes KUBELET, IMAGE, ARCHITECTURE and NODE_NAME, and optionally NODE_IP and SYSTEM_UUID, from the
# environment. Its arguments go to kubelet.sh, which starts the kubelet.
set -eu
[ $$ -eq 1 ] || { echo "this script must be process 1 of its own namespaces" >&2; exit 1; }
PATH=$PATH:/usr/sbin:/sbin

# Shows $2 as the contents of the file $1, in this namespace alone.
mask() {
    stand_in=$(mktemp /run/mask.XXXXXX)
    echo "$2" >"$stand_in"
    if [ -e "$1" ]; then mount --bind "$stand_in" "$1"; fi
}

shield_the_host() {
    # The kubelet and the images may be under a directory that is about to be covered.
    ln -s "$KUBELET" kubelet
    for link in kubelet images/*.tar; do
        [ -L "$link" ] || continue
        file=$(readlink "$link")
        rm "$link"
        touch "$link"
        mount --bind "$file" "$link"
    done
    for dir in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$dir"; done
    mount --make-shared /var/lib

    # The kubelet writes these unless it finds them so.
    mask /proc/sys/vm/overcommit_memory 1
    mask /proc/sys/vm/panic_on_oom 0
    mask /proc/sys/kernel/panic 10
    mask /proc/sys/kernel/panic_on_oops 1
    mask /proc/sys/kernel/keys/root_maxkeys 1000000
    mask /proc/sys/kernel/keys/root_maxbytes 25000000
}

take_an_identity() {
    echo "$NODE_NAME" >/proc/sys/kernel/hostname
    if [ -n "${SYSTEM_UUID:-}" ]; then
        # The kubelet falls back on the machine ID where there is no DMI.
        mask /sys/class/dmi/id/product_uuid "$SYSTEM_UUID"
        mask /etc/machine-id "$SYSTEM_UUID"
    fi
    # The kubelet refuses a --node-ip that no interface has.
    for address in $(echo "${NODE_IP:-}" | tr , ' '); do
        ip address add "$address" dev lo
        addresses="$addresses $address"
    done
}

# An image that holds the host's sleep. It serves as the pods' sandbox too.
build_image() {
    sh pack-image.sh "$IMAGE" "$PWD/images/sleep.tar" '["sleep", "infinity"]' /bin/sleep
}

install_network_plugin() {
    install -D cni-plugin.sh /run/cni/bin/testbed
    # containerd always calls a plugin of this name first.
    ln -s testbed /run/cni/bin/loopback
}

remove_container() {
    runc --root /run/containerd/runc/k8s.io delete --force "$1"
    # runc forgets a container that it was still creating.
    find /sys/fs/cgroup -type d -name "$1" -prune | while read -r cgroup; do
        while read -r pid; do
            # A process of another namespace would be listed as 0.
            if [ "$pid" -gt 1 ]; then kill -KILL "$pid"; fi
        done <"$cgroup/cgroup.procs"
        for _ in $(seq 100); do
            rmdir "$cgroup" && break
            sleep 0.01
        done
    done
}

# Removes what the end of the namespaces would not: the containers' cgroups, and the addresses.
clean_up() {
    set +e
    # The signal may come again, and a dead owner's directory may be swept away.
    trap '' TERM
    cd /
    for daemon in $daemons; do kill -KILL "$daemon" && wait "$daemon"; done 2>/dev/null
    for bundle in /run/containerd/io.containerd.runtime.v2.task/k8s.io/*; do
        if [ -d "$bundle" ]; then remove_container "${bundle##*/}"; fi
    done
    for address in $addresses; do
        case $address in
            *:*) ip address delete "$address/128" dev lo ;;
            *) ip address delete "$address/32" dev lo ;;
        esac
    done
}

# The owner learns that everything has ended when this lock is released.
exec 9>running.lock
flock 9
daemons='' addresses=''
trap clean_up EXIT
trap exit TERM

shield_the_host
take_an_identity
build_image
install_network_plugin

containerd --config containerd.toml &
daemons=$!
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $!
    sleep 0.05
done
for archive in images/*.tar; do
    ctr --namespace k8s.io images import --snapshotter native "$archive"
done

sh kubelet.sh "$@" &
daemons="$! $daemons"
wait $!
