# Only for installing the machine from another one, over SSH:
#   kkbundle install -f cluster.yaml
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: one-node
spec:
  hosts:
    # With no password or key here, ssh-agent and the standard key files are tried.
    - {name: node1, address: 192.0.2.11, user: root}
  roleGroups:
    etcd: [node1]
    control-plane: [node1]
    worker: [node1]
  network:
    plugin: bridge
