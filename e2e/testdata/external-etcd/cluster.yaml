apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: lab
spec:
  hosts:
    - {name: node1, address: 10.77.0.11}
    - {name: node2, address: 10.77.0.12}
  roleGroups:
    control-plane: [node1]
    worker: [node2]
  kubernetes: {version: v1.30.3}
  etcd:
    type: external
    external:
      endpoints: ["https://10.77.0.13:2379"]
      caFile: ca.pem
      certFile: client.pem
      keyFile: client-key.pem
  network: {plugin: bridge}
  registry:
    namespaceRewrite: {policy: changePrefix, src: [library], dest: base}
    containerdDataDir: /data/containerd
    registryDataDir: /data/registry
    registryMirrors: ["http://10.77.0.13:5000"]
    insecureRegistries: ["10.77.0.13:5000", "10.77.0.13:5001"]
    remoteMirrors:
      ghcr.io: {endpoint: "http://10.77.0.13:5000"}
    auths:
      10.77.0.13:5001: {username: robot, password: registry-secret, plainHTTP: true}
  addons:
    - name: notice
      namespace: default
      sources:
        yaml:
          path: [notice.yaml]
          values: {text: filled in on site}
