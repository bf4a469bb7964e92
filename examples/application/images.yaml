# The Manifest for addons.yaml: kkbundle build -m images.yaml -f addons.yaml
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Manifest
metadata:
  name: shop
spec:
  imageArchives: [images.tar]
