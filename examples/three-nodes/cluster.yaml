# Inside the gap, from a machine that reaches the hosts over SSH:
#   kkbundle verify -f cluster.yaml && kkbundle install -f cluster.yaml
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: three-nodes
spec:
  hosts:
    # $OPS_PASSWORD logs ops in and answers sudo, so this file holds no secret.
    - {name: node1, address: 192.0.2.11, user: ops, passwordEnv: OPS_PASSWORD}
    - {name: node2, address: 192.0.2.12, user: ops, passwordEnv: OPS_PASSWORD}
    - name: node3
      address: 192.0.2.13
      user: ops
      passwordEnv: OPS_PASSWORD
      labels: {example.com/disk: ssd}
      taints: ["dedicated=database:NoSchedule"]
  roleGroups:
    etcd: [node1]
    control-plane: [node1]
    worker: ["node[2:3]"]
  system:
    timezone: Europe/Berlin
    debs: [nfs-common]
  kubernetes:
    version: v1.34.3
    containerManager: containerd
    autoRenewCerts: true
  network:
    # bridge needs the hosts on one subnet, and does not enforce network policies.
    plugin: bridge
    kubePodsCIDR: 10.233.64.0/18
    kubeServiceCIDR: 10.233.0.0/18
