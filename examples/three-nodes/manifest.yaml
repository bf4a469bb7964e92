# On the connected side. With -f, whatever that cluster needs is added and checked before the trip:
#   kkbundle build -m manifest.yaml -f cluster.yaml
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Manifest
metadata:
  name: three-nodes
spec:
  arches: [amd64]
  kubernetesDistributions:
    - version: v1.34.3
  components:
    # A version given here wins over the one that kkbundle would choose.
    containerRuntimes:
      - {type: containerd, version: 1.7.28}
  operatingSystems:
    - id: debian
      version: "12"
      packages: [nfs-common] # besides those that Kubernetes needs
  images:
    - docker.io/library/nginx:1.27
    - docker.io/library/postgres:17
