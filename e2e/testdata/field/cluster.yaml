apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: lab
spec:
  hosts:
    - {name: master1, address: 10.77.0.11, internalAddress: 10.77.0.11, user: ops, password: "open $esame"}
    - {name: master2, address: 10.77.0.12, internalAddress: 10.77.0.12, user: ops, password: "open $esame"}
    - {name: master3, address: 10.77.0.13, internalAddress: 10.77.0.13, user: ops, password: "open $esame"}
    - {name: worker1, address: 10.77.0.14, internalAddress: 10.77.0.14, user: ops, password: "open $esame"}
    - {name: worker2, address: 10.77.0.15, internalAddress: 10.77.0.15, user: ops, password: "open $esame"}
  roleGroups:
    etcd: ["master[1:3]"]
    control-plane: ["master[1:3]"]
    worker: [worker1, worker2]
  controlPlaneEndpoint: {internalLoadbalancer: haproxy, domain: lb.kubesphere.local, address: "", port: 6443}
  kubernetes: {version: v1.21.2, clusterName: cluster.local, autoRenewCerts: true, containerManager: docker}
  etcd: {type: kubeadm}
  network:
    plugin: bridge
    kubePodsCIDR: 10.233.64.0/18
    kubeServiceCIDR: 10.233.0.0/18
    multusCNI: {enabled: false}
  registry: {privateRegistry: "", namespaceOverride: "", registryMirrors: [], insecureRegistries: []}
  addons:
    - name: greeter
      namespace: kube-system
      sources:
        chart:
          name: greeter
          repo: https://charts.example.com
          valuesFile: greeter.yaml
