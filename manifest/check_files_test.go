package manifest

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
)

func withHostFiles(files ...string) (*Cluster, error) {
	c, _, err := ParseCluster("cluster.yaml", []byte(`apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata: {name: test}
spec:
  hosts: [{name: a, address: 192.0.2.1}, {name: b, address: 192.0.2.2}]
  roleGroups: {control-plane: [a], etcd: [a], worker: [b], gpu: [b]}
  system:
    files:
    - `+strings.Join(files, "\n    - ")), ClusterOptions{})
	return c, err
}

func TestModesAreOctalHoweverTheyAreWritten(t *testing.T) {
	for text, want := range map[string]fs.FileMode{"": 0o644, "0644": 0o644, `"644"`: 0o644, "600": 0o600, "0o755": 0o755, "'0400'": 0o400} {
		c, err := withHostFiles("{name: a, path: /opt/a, mode: " + text + "}")
		if err != nil || c.Spec.System.Files[0].Permissions() != want {
			t.Errorf("%s: %v, %v", text, c, err)
		}
	}
}

func TestPathsOfHostFiles(t *testing.T) {
	c, err := withHostFiles("{name: 模型 v2.bin, path: /opt//models/, role: master}", "{name: b, path: /opt/models/模型 v2.bin, role: gpu}",
		"{name: c, path: /etc/kubernetes/pki/oidc.crt}", "{name: d, path: /usr/local/bin/}")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "the first", c.Spec.System.Files[0], HostFile{Name: "模型 v2.bin", Path: "/opt/models/模型 v2.bin", Mode: "0644", Role: RoleControlPlane})
}

func TestNamesOfTheManifestsFiles(t *testing.T) {
	for file, want := range map[string]string{
		"https://a.example/%E6%A8%A1%E5%9E%8B%20v2.bin?key=1": "模型 v2.bin",
		"conf/.env":                        ".env",
		"https://a.example/":               "",
		"https://a.example/a%0Ab":          "",
		"{name: ../a, localPath: a}":       "",
		strings.Repeat("a", maxFileName+1): "",
	} {
		m, _, err := ParseManifest("m.yaml", []byte("apiVersion: "+APIVersion+"\nkind: Manifest\nspec:\n  files:\n  - "+file))
		if want == "" && !strings.HasPrefix(fmt.Sprint(err), "m.yaml:5:") {
			t.Errorf("%s: %v", file, err)
		} else if want != "" {
			if err != nil || m.Spec.Files[0].Name != want {
				t.Errorf("%s: %v, %v", file, m, err)
			}
		}
	}
}

func TestBadHostFiles(t *testing.T) {
	for file, want := range map[string]string{
		"{path: /opt/b}":                           "name: missing",
		"{name: b}":                                "path: missing",
		"{name: files/b, path: /opt/b}":            "no directory",
		"{name: b, path: opt/b}":                   "absolute",
		"{name: b, path: /opt/../etc/b}":           "absolute",
		"{name: b, path: /proc/sys/b}":             "operating system",
		"{name: kubelet, path: /usr/local/bin/}":   "written by kkbundle",
		"{name: b, path: /var/lib/kkbundle/b}":     "written by kkbundle",
		"{name: b, path: /var/lib/etcd/b}":         "data directory",
		"{name: b, path: /usr/local/bin}":          "is a directory",
		"{name: b, path: /opt/a, role: gpu}":       "of line 9",
		"{name: b, path: /opt/a/b}":                "of line 9",
		"{name: b, path: /opt/b, mode: rwxr-xr-x}": "not a mode",
		"{name: b, path: /opt/b, mode: 493}":       "not a mode",
		"{name: b, path: /opt/b, mode: 4755}":      "setuid",
		"{name: b, path: /opt/b, mode: 420}":       "-r---w----",
		"{name: b, path: /opt/b, mode: '000'}":     "owner",
	} {
		_, err := withHostFiles("{name: a, path: /opt/a, role: worker}", file)
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "cluster.yaml:10:") || !strings.Contains(text, want) {
			t.Errorf("%s: %v", file, err)
		}
	}
}
