groups:
  - name: kubemoor
    rules:
      - alert: KubemoorHasNoLeader
        expr: absent(leader_election_master_status{job="kubemoor"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica of Kubemoor holds the Lease, or none can be scraped.
          description: New Nodes stay tainted, and load balancers are not updated. Run `kubemoor doctor`.
      - alert: KubemoorCloudUnreachable
        expr: max by (account) (kubemoor_cloud_up{job="kubemoor"}) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Kubemoor cannot list {{ $labels.account }}.
          description: Its new Nodes stay tainted. Run `kubemoor doctor --credentials-from-cluster`.
      - alert: KubemoorInventoryStale
        expr: |
          max by (account) (kubemoor_inventory_age_seconds{job="kubemoor"}) > 1800
          and max by (account) (kubemoor_cloud_up{job="kubemoor"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kubemoor last listed {{ $labels.account }} {{ $value | humanizeDuration }} ago.
          description: A low rate budget, or a long --cloud-sync-period, delays every repair.
      - alert: KubemoorNodesStuck
        expr: max(kubemoor_nodes_stuck{job="kubemoor"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Nodes cannot be initialised."
          description: The CloudSynced condition of each says why. Run `kubemoor doctor`.
      - alert: KubemoorWritesFailing
        # Conflicts are routine, so only a kind of which nothing succeeds counts.
        expr: |
          sum by (kind) (rate(kubemoor_kubernetes_writes_total{job="kubemoor", outcome="failed"}[10m])) > 0
          unless sum by (kind) (rate(kubemoor_kubernetes_writes_total{job="kubemoor", outcome="ok"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server takes none of Kubemoor's {{ $labels.kind }} writes.
          description: Check its role and the cluster's admission webhooks. Run `kubemoor doctor`.
      - alert: KubemoorRateBudgetLow
        expr: |
          min by (account) (
            kubemoor_cloud_rate_budget_remaining{job="kubemoor"} / kubemoor_cloud_rate_budget_limit{job="kubemoor"}
          ) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.account }} has {{ $value | humanizePercentage }} of its rate budget left."
          description: Every tool in the project shares it. Kubemoor lists less often until it recovers.
      - alert: KubemoorHostDown
        expr: max(kubemoor_faults{job="kubemoor", code="InstanceStateUnknown"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} Nodes are down on a host that the cloud has lost."
          description: Their volumes stay attached until the host is known to be off. Run `kubemoor doctor`.
      - alert: KubemoorBalancerLeaked
        expr: max(kubemoor_faults{job="kubemoor", code="BalancerLeaked"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A load balancer has outlived its Service, and is still paid for.
          description: Kubemoor does not delete it. Run `kubemoor doctor --credentials-from-cluster`.
      - alert: KubemoorFinding
        expr: max by (code) (kubemoor_faults{job="kubemoor"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Kubemoor has reported {{ $labels.code }} for an hour.
          description: Run `kubemoor explain {{ $labels.code }}` for its meaning, and `kubemoor doctor` for the objects.
      - alert: KubemoorVolumeInDanger
        expr: max by (code) (kubemoor_faults{job="kubemoor-csi-controller", code=~"DiskAttachedTwice|DiskMissing|DiskDropped"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A volume's data is at risk, with {{ $labels.code }}.
          description: The Events of its claim say more. Run `kubemoor doctor --credentials-from-cluster`.
      - alert: KubemoorDiskLeaked
        expr: max(kubemoor_faults{job="kubemoor-csi-controller", code="DiskLeaked"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} disks have no PersistentVolume, and still take up space."
          description: Kubemoor does not delete them. Run `kubemoor doctor --credentials-from-cluster`.
      - alert: KubemoorVolumesFailing
        expr: max by (code) (kubemoor_faults{job="kubemoor-csi-controller", code!~"DiskAttachedTwice|DiskMissing|DiskDropped|DiskLeaked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The CSI driver reports {{ $labels.code }}.
          description: Run `kubemoor explain {{ $labels.code }}` for its meaning, and `kubemoor doctor` for the objects.
