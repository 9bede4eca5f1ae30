- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      node.alpha.kubernetes.io/ttl: "0"
      volumes.kubernetes.io/controller-managed-attach-detach: "true"
    creationTimestamp: "2025-03-01T10:00:00Z"
    labels:
      beta.kubernetes.io/arch: amd64
      beta.kubernetes.io/os: linux
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: node1
      kubernetes.io/os: linux
    name: node1
    resourceVersion: "48213377"
    uid: 5b0c1f0e-7a52-4d3b-9c1e-2f6a8d4e7b10
  spec:
    podCIDR: 10.128.1.0/24
    podCIDRs:
    - 10.128.1.0/24
  status:
    addresses:
    - address: 192.168.1.11
      type: InternalIP
    - address: node1
      type: Hostname
    allocatable:
      cpu: "8"
      ephemeral-storage: 101430960Ki
      hugepages-1Gi: "0"
      hugepages-2Mi: "0"
      memory: 32863452Ki
      pods: "110"
    capacity:
      cpu: "8"
      ephemeral-storage: 101430960Ki
      hugepages-1Gi: "0"
      hugepages-2Mi: "0"
      memory: 32863452Ki
      pods: "110"
    conditions:
    - lastHeartbeatTime: "2025-03-09T10:00:00Z"
      lastTransitionTime: "2025-03-01T10:00:00Z"
      message: kubelet has sufficient memory available
      reason: KubeletHasSufficientMemory
      status: "False"
      type: MemoryPressure
    - lastHeartbeatTime: "2025-03-09T10:00:00Z"
      lastTransitionTime: "2025-03-01T10:00:00Z"
      message: kubelet has no disk pressure
      reason: KubeletHasNoDiskPressure
      status: "False"
      type: DiskPressure
    - lastHeartbeatTime: "2025-03-09T10:00:00Z"
      lastTransitionTime: "2025-03-01T10:00:00Z"
      message: kubelet has sufficient PID available
      reason: KubeletHasSufficientPID
      status: "False"
      type: PIDPressure
    - lastHeartbeatTime: "2025-03-09T10:00:00Z"
      lastTransitionTime: "2025-03-01T10:00:00Z"
      message: kubelet is posting ready status
      reason: KubeletReady
      status: "True"
      type: Ready
    daemonEndpoints:
      kubeletEndpoint:
        Port: 10250
    images:
    - names:
      - images.example/shop/app0@sha256:5feceb66ffc86f38d952786c6d696c79c2dbc239dd4e91b46729d73a27fb57e9
      - images.example/shop/app0:v1.0.0
      sizeBytes: 90000000
    - names:
      - images.example/shop/app1@sha256:6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b
      - images.example/shop/app1:v1.1.0
      sizeBytes: 85876543
    - names:
      - images.example/shop/app2@sha256:d4735e3a265e16eee03f59718b9b5d03019c07d8b6c51f90da3a666eec13ab35
      - images.example/shop/app2:v1.2.0
      sizeBytes: 81753086
    - names:
      - images.example/shop/app3@sha256:4e07408562bedb8b60ce05c1decfe3ad16b72230967de01f640b7e4729b49fce
      - images.example/shop/app3:v1.3.0
      sizeBytes: 77629629
    - names:
      - images.example/shop/app4@sha256:4b227777d4dd1fc61c6f884f48641d02b4d121d3fd328cb08b5531fcacdabf8a
      - images.example/shop/app4:v1.4.0
      sizeBytes: 73506172
    - names:
      - images.example/shop/app5@sha256:ef2d127de37b942baad06145e54b0c619a1f22327b2ebbcfbec78f5564afe39d
      - images.example/shop/app5:v1.5.0
      sizeBytes: 69382715
    - names:
      - images.example/shop/app6@sha256:e7f6c011776e8db7cd330b54174fd76f7d0216b612387a5ffcfb81e6f0919683
      - images.example/shop/app6:v1.6.0
      sizeBytes: 65259258
    - names:
      - images.example/shop/app7@sha256:7902699be42c8a8e46fbbb4501726517e86b22c56a189f7625a6da49081b2451
      - images.example/shop/app7:v1.7.0
      sizeBytes: 61135801
    - names:
      - images.example/shop/app8@sha256:2c624232cdd221771294dfbb310aca000a0df6ac8b66b696d90ef06fdefb64a3
      - images.example/shop/app8:v1.8.0
      sizeBytes: 57012344
    - names:
      - images.example/shop/app9@sha256:19581e27de7ced00ff1ce50b2047e7a567c76b1cbaebabe5ef03f7c3017bb5b7
      - images.example/shop/app9:v1.9.0
      sizeBytes: 52888887
    - names:
      - images.example/shop/app10@sha256:4a44dc15364204a80fe80e9039455cc1608281820fe2b24f1e5233ade6af1dd5
      - images.example/shop/app10:v1.10.0
      sizeBytes: 48765430
    - names:
      - images.example/shop/app11@sha256:4fc82b26aecb47d2868c4efbe3581732a3e7cbcc6c2efb32062c08170a05eeb8
      - images.example/shop/app11:v1.11.0
      sizeBytes: 44641973
    - names:
      - images.example/shop/app12@sha256:6b51d431df5d7f141cbececcf79edf3dd861c3b4069f0b11661a3eefacbba918
      - images.example/shop/app12:v1.12.0
      sizeBytes: 40518516
    - names:
      - images.example/shop/app13@sha256:3fdba35f04dc8c462986c992bcf875546257113072a909c162f7e470e581e278
      - images.example/shop/app13:v1.13.0
      sizeBytes: 36395059
    - names:
      - images.example/shop/app14@sha256:8527a891e224136950ff32ca212b45bc93f69fbb801c3b1ebedac52775f99e61
      - images.example/shop/app14:v1.14.0
      sizeBytes: 32271602
    nodeInfo:
      architecture: amd64
      bootID: 0d9e6c55-31b4-4f0a-8e27-6c1b9a3d5f42
      containerRuntimeVersion: containerd://2.1.4
      kernelVersion: 6.12.0
      kubeProxyVersion: ""
      kubeletVersion: v1.34.3
      machineID: 62c66a7a5dd70c3146618063c344e531
      operatingSystem: linux
      osImage: Debian GNU/Linux 13 (trixie)
      systemUUID: 7f3a2b18-c4d9-4e65-a0b7-91e8d2c6f035
