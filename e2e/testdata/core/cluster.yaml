apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: lab
spec:
  hosts:
    - {name: node1, address: 10.77.0.11, privateKeyPath: ~/.ssh/id_ed25519}
    - {name: node2, address: 10.77.0.12, privateKeyPath: ~/.ssh/id_ed25519, labels: {example.com/rack: r2}}
    - {name: node3, address: 10.77.0.13, privateKeyPath: ~/.ssh/id_ed25519, taints: ["dedicated=batch:NoSchedule"]}
  roleGroups:
    control-plane: [node1]
    worker: ["node[2:3]"]
  kubernetes:
    version: v1.34.3
    containerManager: containerd
  etcd:
    type: kubeadm
  network:
    plugin: bridge
