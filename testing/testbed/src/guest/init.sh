#!/busybox sh
# The guest's first process. The kernel passes REACH, a list of ports, from its command line.
set -e
/busybox mkdir -p /bin /dev /host
/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 host /host
mkdir /shm
mount -o bind /host/dev/shm /shm
mount -t devtmpfs devtmpfs /host/dev
mkdir /host/dev/shm
mount -o move /shm /host/dev/shm
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t tmpfs tmpfs /host/run

ip link set lo up
ip link set eth0 up
ip address add 192.0.2.15/24 dev eth0
for port in $(echo "$REACH" | tr , ' '); do
    nc -ll -p "$port" -e /bin/nc 192.0.2.100 "$port" &
done

export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run DM_DISABLE_UDEV=1
# A container runtime cannot work under chroot, so this machine's root becomes the real one.
cp /busybox /host/run/busybox
cd /host
mount -o move . /
# As the first process, that shell also reaps orphans.
exec /busybox chroot . /run/busybox sh -c '/run/busybox nc -ll -p 23 -e /bin/sh & echo "The guest is up"; wait'
