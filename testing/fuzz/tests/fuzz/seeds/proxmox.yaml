clusters:
  - &first
    url: http://127.0.0.1:1/api2/json
    region: lab
    token_id: "ccm@pve!ccm"
    token_secret: hunter2
    insecure: false # for now
  - <<: *first
    urls: ['http://127.0.0.1:2', "http://[::1]:3"]
    region: >-
      edge
features:
  provider: capmox
  controllerVmID: 9999
  network: {mode: qemu, ip_sort_order: "192.0.2.0/24,!2001:db8::/32"}
  external_ip_cidrs:
  - 198.51.100.0/24
