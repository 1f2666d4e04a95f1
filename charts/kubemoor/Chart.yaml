apiVersion: v2
name: kubemoor
description: A cloud controller manager for Proxmox VE, Hetzner and OpenStack, with a CSI driver for Proxmox
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [cloud-controller-manager, csi, proxmox, hetzner, openstack]
annotations:
  artifacthub.io/license: Apache-2.0
