apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata: {name: platform}
spec:
  hosts: [{name: node1}]
  roleGroups: {control-plane: [node1], etcd: [node1], worker: [node1]}
  network: {plugin: bridge}
  addons:
    - {name: jobs, sources: {yaml: {path: [./yaml]}}}
    - {name: report, sources: {yaml: {path: [yaml/report.yaml]}}}
