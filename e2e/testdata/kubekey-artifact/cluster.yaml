apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: lab
spec:
  hosts:
    - {name: node1, address: 10.77.0.11, internalAddress: 10.77.0.11}
  roleGroups:
    etcd: [node1]
    master: [node1]
    worker: [node1]
  network: {plugin: bridge}
  registry:
    dataRoot: /data/docker
    registryMirrors: ["http://10.77.0.12:5000"]
    insecureRegistries: ["10.77.0.12:5000", "10.77.0.12:5001"]
    auths:
      10.77.0.12:5001: {username: robot, password: registry-secret, plainHTTP: true}
