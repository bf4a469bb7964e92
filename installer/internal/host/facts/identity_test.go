package facts

import (
	"fmt"
	"testing"
)

func TestIdentityIn(t *testing.T) {
	const dropIn = `Environment="KUBELET_EXTRA_ARGS=--node-ip=192.0.2.1,2001:db8::1 --hostname-override=node1"`
	for _, c := range []struct{ dropIn, env, want string }{
		{"", "", "{ []}"},
		{dropIn, "", "{node1 [192.0.2.1 2001:db8::1]}"},
		{dropIn, "ETCD_NAME=etcd-Node1\n", "{Node1 [192.0.2.1 2001:db8::1]}"},
		{"", "ETCD_ADVERTISE_CLIENT_URLS=https://192.0.2.5:2379\nETCD_NAME=etcd-e1\n", "{e1 [192.0.2.5]}"},
		{"", "ETCD_ADVERTISE_CLIENT_URLS=\"https://[2001:db8::5]:2379\"\n", "{ [2001:db8::5]}"},
	} {
		if got := fmt.Sprint(IdentityIn(c.dropIn, c.env)); got != c.want {
			t.Errorf("%q and %q: got %s, want %s", c.dropIn, c.env, got, c.want)
		}
	}
}
