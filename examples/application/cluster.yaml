apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: shop
spec:
  hosts:
    - {name: node1, address: 192.0.2.11}
    - {name: node2, address: 192.0.2.12}
  roleGroups:
    control-plane: [node1]
    worker: [node2]
  network:
    plugin: bridge
  system:
    debs: [shop-tools]
    files:
      - {name: model.bin, path: /opt/shop/model.bin, role: worker}
  addons:
    - name: storage
      sources:
        yaml: {path: [storage.yaml]}
    - name: shop
      namespace: shop
      sources:
        chart: {path: chart, valuesFile: site-values.yaml}
