apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $VERSION
networking: {podSubnet: $PODS}
etcd: {external: {endpoints: [$ETCD]}}
# A busy machine must not cost a lease, or make nodes look dead.
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}, {name: node-monitor-grace-period, value: 5m}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
# The machine is not kube-proxy's to tune.
conntrack: {maxPerCore: 0}
oomScoreAdj: 0
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
