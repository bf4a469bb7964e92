# Stands in for the cluster's network plugin: a bridge and routes under flannel's file name. $1 is the host's number.
mkdir -p /etc/cni/net.d
touch /srv/network-stand-in
cat >/etc/cni/net.d/10-flannel.conflist <<END
{"cniVersion": "0.3.1", "name": "cbr0", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.98.$1.0/24"}}]}
END
for n in 1 2 3 4; do
	[ "$n" = "$1" ] || ip route add "10.98.$n.0/24" via "10.77.0.1$n"
done
