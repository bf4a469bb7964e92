apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Manifest
metadata: {name: platform}
spec:
  arches: [amd64, arm64]
  kubernetesDistributions: [{type: kubernetes, version: v1.34.3}]
  components:
    helm: {version: v3.19.0}
  operatingSystems:
    - id: debian
      version: "12"
      arch: amd64
      packages: [tool]
      repositories: [{url: "https://apt.test/flat", suite: ./, trusted: true}]
  charts:
    - {name: shop, url: "https://charts.test/shop-1.0.0.tgz", values: ["image=registry.test/shop:1"]}
  images: ["registry.test/app:1"]
