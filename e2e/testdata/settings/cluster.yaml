apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata:
  name: lab
spec:
  hosts:
    - {name: node1, address: 10.77.0.11}
    - {name: node2, address: 10.77.0.12}
  roleGroups:
    etcd: [node1]
    control-plane: [node1]
    worker: [node2]
  system:
    timezone: Asia/Shanghai
    ntpServers: [node1, 10.77.0.1]
    debs: [tree]
    files:
      - {name: model.bin, path: /opt/app/models/, role: worker}
      - {name: licence, path: /etc/app licence, mode: 0600}
    preInstall:
      - name: licensed
        materials: [licence]
        bash: cat "/etc/app licence" licence >>/root/licences
      - name: before
        materials: [material.txt]
        bash: |
          if [ -e /usr/local/bin/kubelet ]; then when=after; else when=before; fi
          echo "pre, $when the kubelet, with $(cat material.txt)" >>/root/hooks
    postClusterInstall:
      - name: count
        role: control-plane
        bash: echo "cluster of $(kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes -o name | wc -l)" >>/root/hooks
    postInstall:
      - name: last
        role: worker
        bash: echo 'post, with $HOME and "quotes" as text' >>/root/hooks
  kubernetes:
    version: v1.34.3
    dnsDomain: lab.internal
    maxPods: 57
    autoRenewCerts: true
    audit: {enabled: true}
    apiserverCertExtraSans: [api.lab.test]
    apiserverArgs: [service-node-port-range=20000-22000]
    controllerManagerArgs: [terminated-pod-gc-threshold=77]
    schedulerArgs: [kube-api-burst=88]
    kubeletArgs: [--node-labels=example.com/from=arguments]
    featureGates: {ImageVolume: true}
    kubeletConfiguration: {containerLogMaxFiles: 7}
    kubeProxyConfiguration: {metricsBindAddress: "0.0.0.0:10349"}
  etcd:
    dataDir: /data/etcd
    backupDir: /data/backups
    keepBackupNumber: 2
    quotaBackendBytes: 3000000000
  network: {plugin: bridge}
  dns:
    dnsEtcHosts: 10.77.0.201 pods.lab.test
    nodeEtcHosts: 10.77.0.202 hosts.lab.test
    coredns:
      rewriteBlock: rewrite name alias.lab.test pods.lab.test
      upstreamDNSServers: [10.77.0.11]
      externalZones:
        - {zones: [zone.test], nameservers: [10.77.0.12], cache: 5}
