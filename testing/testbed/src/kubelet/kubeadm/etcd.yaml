# A patch for kubeadm's etcd pod. conda-forge's etcd is older than /livez and /readyz.
spec:
  containers:
    - name: etcd
      startupProbe: {httpGet: {path: /health}}
      livenessProbe: {httpGet: {path: /health}}
      readinessProbe: {httpGet: {path: /health}}
