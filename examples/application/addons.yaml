# For a cluster that others made: kkbundle deploy -f addons.yaml --kubeconfig FILE
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: shop
spec:
  registry:
    privateRegistry: registry.example.com/apps
    auths:
      registry.example.com: {username: robot, passwordEnv: REGISTRY_PASSWORD}
  addons:
    - name: shop
      namespace: shop
      sources:
        chart: {path: chart, valuesFile: site-values.yaml}
