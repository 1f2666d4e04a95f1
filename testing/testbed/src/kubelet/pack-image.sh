#!/bin/sh
# pack-image.sh NAME ARCHIVE ENTRYPOINT FILE...
#
# Packs files of this machine, and the libraries that they load, as an image for ARCHITECTURE. A shared object
# keeps its path, and any other file goes into /usr/local/bin. ENTRYPOINT is JSON, and ARCHIVE an absolute path.
set -eu
name=$1 archive=$2 entrypoint=$3
shift 3
mkdir -p "$archive.d/root/usr/local/bin"
cd "$archive.d"

for file; do
    case $file in
        *.so) cp --parents "$file" root ;;
        *) cp "$file" root/usr/local/bin ;;
    esac
done
# A Go program may need the loader and no library, which ldd does not show. It does for the shell.
for library in $(ldd /bin/sh "$@" 2>/dev/null | grep '^[[:space:]]' | grep -o '/[^ ]*' | sort -u); do
    cp --parents "$library" root
done
tar -C root -cf layer.tar .

cat >config.json <<EOF
{
  "os": "linux",
  "architecture": "$ARCHITECTURE",
  "config": {"Entrypoint": $entrypoint, "Env": ["PATH=/usr/local/bin"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d ' ' -f 1)"]}
}
EOF
cat >manifest.json <<EOF
[{"Config": "config.json", "RepoTags": ["$name"], "Layers": ["layer.tar"]}]
EOF
tar -cf "$archive" manifest.json config.json layer.tar
rm -r "$archive.d"
