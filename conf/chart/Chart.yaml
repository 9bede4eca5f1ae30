apiVersion: v2
name: podway
description: A pod network for Kubernetes
type: application
version: 0.3.0
appVersion: 0.3.0
home: https://github.com/podway/podway
keywords: [cni, network]
