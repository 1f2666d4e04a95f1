#!/bin/sh
# Starts the kubelet for node.sh, with the testbed's own configuration.
exec ./kubelet --config kubelet.yaml "$@" --hostname-override "$NODE_NAME" ${NODE_IP:+--node-ip "$NODE_IP"}
