# Joins this host as a worker with its own haproxy. $1 is the prefix of the cluster's images.
cat >/etc/kubernetes/kubeadm-config.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: lb.kubesphere.local:6443
    token: labtok.0123456789abcdef
    unsafeSkipCAVerification: true
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs: {cgroup-driver: systemd}
END
mkdir -p /etc/kubekey/haproxy
cat >/etc/kubekey/haproxy/haproxy.cfg <<END
defaults
  mode tcp
  timeout connect 30s
  timeout client 15m
  timeout server 15m
frontend healthz
  bind *:8081
  mode http
  monitor-uri /healthz
frontend kube_api_frontend
  bind 127.0.0.1:6443
  default_backend kube_api_backend
backend kube_api_backend
  server node1 10.77.0.11:6443 check check-ssl verify none
END
cat >/etc/kubernetes/manifests/haproxy.yaml <<END
apiVersion: v1
kind: Pod
metadata: {name: haproxy, namespace: kube-system, labels: {k8s-app: kube-haproxy}, annotations: {cfg-checksum: "0"}}
spec:
  hostNetwork: true
  containers:
    - name: haproxy
      image: $1/haproxy:2.9.6-alpine
      livenessProbe: {httpGet: {path: /healthz, port: 8081}}
      volumeMounts: [{name: config, mountPath: /usr/local/etc/haproxy}]
  volumes: [{name: config, hostPath: {path: /etc/kubekey/haproxy}}]
END
kubeadm join --skip-phases=preflight --config /etc/kubernetes/kubeadm-config.yaml
sed -i 's|server:.*|server: https://127.0.0.1:6443|' /etc/kubernetes/kubelet.conf
systemctl restart kubelet
sed -i 's/.* lb.kubesphere.local/127.0.0.1 lb.kubesphere.local/' /etc/hosts
