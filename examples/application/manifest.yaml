# docs/guides/applications.md makes the three files that this names, and delivers them.
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Manifest
metadata:
  name: shop
spec:
  kubernetesDistributions:
    - version: v1.34.3
  imageArchives: [images.tar]
  files: [model.bin]
  operatingSystems:
    - id: debian
      version: "12"
      localPackages: [shop-tools.deb]
