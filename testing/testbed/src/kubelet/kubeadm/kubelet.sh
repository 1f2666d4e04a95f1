#!/bin/sh
# Makes the namespaces of node.sh a machine with kubeadm's packages, and then does the job of their systemd unit.
# Takes KUBEADM from the environment.
set -eu

# kubeadm writes to /etc, and its pods have the kubelet create folders under /usr.
for dir in etc usr; do
    mkdir -p "/run/overlay/$dir/upper" "/run/overlay/$dir/work"
    mount -t overlay overlay -o "lowerdir=/$dir,upperdir=/run/overlay/$dir/upper,workdir=/run/overlay/$dir/work" "/$dir"
done
# An overlay hides the mask that node.sh has put on this file.
if [ -n "${SYSTEM_UUID:-}" ]; then echo "$SYSTEM_UUID" >/etc/machine-id; fi
mkdir -p /etc/kubernetes /etc/kubeadm-patches
mount -t tmpfs tmpfs /etc/kubernetes
cp etcd.yaml /etc/kubeadm-patches
ln -sf "$PWD/kubelet" /usr/local/bin/kubelet

# The machine is no real one, and shares its network with the others of its site.
cat >/usr/local/bin/kubeadm <<EOF
#!/bin/sh
unmet=SystemVerification,NumCPU,Swap,Port-10250,FileContent--proc-sys-net-ipv4-ip_forward
case \$1 in init | join) set -- "\$@" --ignore-preflight-errors=\$unmet ;; esac
exec "$KUBEADM" "\$@"
EOF
cat >/usr/local/bin/systemctl <<'EOF'
#!/bin/sh
case $* in
    'restart kubelet') echo >/run/kubelet.restart ;;
    is-active*) echo inactive ;;
esac
EOF
chmod +x /usr/local/bin/kubeadm /usr/local/bin/systemctl
mkdir pods /var/log/pods
mount --bind pods /var/log/pods
mkfifo /run/kubelet.restart
# Open for writing too, so that it never reads as ended.
exec 8<>/run/kubelet.restart
touch booted

running=''
while read -r _ <&8; do
    if [ -n "$running" ] && kill "$running"; then wait "$running" || true; fi
    . /var/lib/kubelet/kubeadm-flags.env
    # shellcheck disable=SC2086 # The variable holds several flags.
    setpriv --pdeathsig KILL ./kubelet --config /var/lib/kubelet/config.yaml --address "$NODE_IP" $KUBELET_KUBEADM_ARGS \
        --kubeconfig /etc/kubernetes/kubelet.conf --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf &
    running=$!
done
