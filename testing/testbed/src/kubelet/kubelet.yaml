apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
podLogsDir: "@DIR@/pods"

# It listens on no port, so several can run side by side.
enableServer: false
healthzPort: 0

# It leaves the host alone, and accepts it as it is.
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /run/volume-plugins
failSwapOn: false
failCgroupV1: false
evictionHard: {memory.available: 1Mi}
featureGates: {KubeletInUserNamespace: true}

# It notices changes soon.
nodeStatusUpdateFrequency: 1s
