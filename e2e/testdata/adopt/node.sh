# Makes this host a node as KubeKey lays one out, from the releases in /srv/releases.
# $1 is its name, $2 its address, and $3 the prefix of the cluster's images.
cd /srv/releases
install kubeadm kubelet kubectl /usr/local/bin
ln -s /usr/local/bin/kubelet /usr/bin/kubelet
install runc.amd64 /usr/local/sbin/runc
mkdir -p /opt/cni/bin /etc/containerd /etc/kubernetes/manifests /etc/systemd/system/kubelet.service.d
tar -xzf cni-plugins-*.tgz -C /opt/cni/bin
tar -xzf crictl-*.tar.gz -C /usr/bin
tar -xzf containerd-*.tar.gz -C /usr
sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1

cat >>/etc/hosts <<END
# kubekey hosts BEGIN
10.77.0.11  node1.cluster.local node1
10.77.0.12  node2.cluster.local node2
10.77.0.12  dockerhub.kubekey.local
10.77.0.11  lb.kubesphere.local
# kubekey hosts END
END
echo 'runtime-endpoint: unix:///run/containerd/containerd.sock' >/etc/crictl.yaml
cat >/etc/containerd/config.toml <<END
version = 2
root = "/var/lib/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$3/pause:3.9"
  containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}
  registry.mirrors."docker.io".endpoint = ["https://registry-1.docker.io"]
  registry.configs."dockerhub.kubekey.local".tls.ca_file = "/etc/docker/certs.d/dockerhub.kubekey.local/ca.crt"
END
unit() { printf '[Service]\nRestart=always\n%b\n[Install]\nWantedBy=multi-user.target\n' "$2" >"/etc/systemd/system/$1.service"; }
unit containerd 'ExecStart=/usr/bin/containerd\nType=notify\nDelegate=yes\nKillMode=process'
unit kubelet 'ExecStart=/usr/local/bin/kubelet\nRestartSec=2'
cat >/etc/systemd/system/kubelet.service.d/10-kubeadm.conf <<END
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
Environment="KUBELET_EXTRA_ARGS=--node-ip=$2 --hostname-override=$1"
ExecStart=
ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \$KUBELET_KUBEADM_ARGS \$KUBELET_EXTRA_ARGS
END
systemctl enable --quiet kubelet
systemctl enable --quiet --now containerd
