apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: lab
spec:
  hosts:
    - {name: node1, address: 10.77.0.11, user: ops, password: survey-secret}
    - {name: node2, address: 10.77.0.12}
  roleGroups:
    etcd: [node1]
    control-plane: [node1]
    worker: [node1]
    registry: [node2]
  system:
    debs: [tree]
  kubernetes: {version: v1.34.3, containerManager: containerd}
  network: {plugin: bridge}
  registry:
    privateRegistry: dockerhub.kubekey.local
