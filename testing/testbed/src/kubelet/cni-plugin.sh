#!/bin/sh
# A CNI plugin that names an address and connects nothing: a pod must have one to run, but needs no traffic.
cat >/dev/null
case $CNI_COMMAND in
    ADD) echo "{
        \"cniVersion\": \"0.3.1\",
        \"interfaces\": [{\"name\": \"$CNI_IFNAME\", \"sandbox\": \"$CNI_NETNS\"}],
        \"ips\": [{\"version\": \"4\", \"interface\": 0, \"address\": \"198.19.0.2/24\"}]
    }" ;;
    VERSION) echo '{"cniVersion": "0.3.1", "supportedVersions": ["0.3.1"]}' ;;
esac
