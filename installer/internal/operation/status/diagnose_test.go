package status

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/pki"
	"kkbundle.dev/kkbundle/installer/internal/ui"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/manifest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// gathered collects these files through an agent, and returns the archive's entries by their base names.
func gathered(t *testing.T, files map[string]string, redact func(string) string, budget int) map[string]string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	conn := remote.Local(t.Context())
	defer conn.Close()
	var packed bytes.Buffer
	a := NewArchive(&packed, "d", redact)
	collect(t.Context(), a, conn, "h", []source{{Pattern: filepath.Join(dir, "*")}, command("absent", "no-such-program")}, budget)
	_, _, err := a.Close()
	must(t, err)
	plain, err := gzip.NewReader(&packed)
	must(t, err)
	entries, archive := map[string]string{}, tar.NewReader(plain)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		text, _ := io.ReadAll(archive)
		entries[path.Base(header.Name)] = string(text)
	}
	return entries
}

func TestPlantedSecretsStayBehind(t *testing.T) {
	c, _, err := manifest.ParseCluster("c", []byte(`apiVersion: `+manifest.APIVersion+`
kind: Cluster
metadata: {name: c} # LEAK-comment
spec:
  hosts: [{name: a, address: 192.0.2.1, password: LEAK-host}]
  roleGroups: {control-plane: [a], worker: [a], etcd: [a]}
  system: {preInstall: [{name: db, bash: mysql -pLEAK-script}]}
  kubernetes: {apiserverArgs: [oidc-client-secret=LEAK-argument]}
  registry: {auths: {r.example: {username: u, password: LEAK-registry}}}
  addons: [{name: db, sources: {chart: {name: db, repo: "https://charts.example", values: [plain=LEAK-value]}}}]
`), manifest.ClusterOptions{})
	must(t, err)
	log, err := ui.OpenLog("", c)
	must(t, err)
	cluster, err := RedactedClusterFile(c)
	must(t, err)
	ca, err := pki.NewCA("test")
	must(t, err)
	encode := base64.StdEncoding.EncodeToString
	login := encode([]byte("u:LEAK-registry"))
	entries := gathered(t, map[string]string{
		"cluster.yaml": string(cluster),
		"config.toml":  "sandbox_image = 'pause'\n  password = 'LEAK-other'\n",
		"unit":         `Environment="HTTPS_PROXY=http://ops:LEAK-proxy@proxy.example:3128"`,
		"0.log":        "LEAK-host " + login + " leak00.0123456789abcdef\n" + string(ca.Key) + "user: {client-key-data: " + encode(ca.Key) + "}\nthe end\n",
	}, log.Redact, hostLimit)
	all := fmt.Sprint(entries)
	for _, secret := range []string{"LEAK", "leak00", login, strings.Split(string(ca.Key), "\n")[1], encode(ca.Key)[60:100]} {
		if strings.Contains(all, secret) {
			t.Errorf("the archive holds %s:\n%s", secret, all)
		}
	}
	for _, kept := range []string{"192.0.2.1", "r.example", "sandbox_image", "proxy.example:3128", "the end"} {
		if !strings.Contains(all, kept) {
			t.Errorf("the archive lacks %s:\n%s", kept, all)
		}
	}
}

func TestSizeIsBounded(t *testing.T) {
	const budget = 8000
	files := map[string]string{}
	for i := range 30 {
		files[fmt.Sprintf("%02d.log", i)] = strings.Repeat("a whole line\n", 500) + "the last\n"
	}
	entries := gathered(t, files, strings.Clone, budget)
	if first := entries["00.log"]; !strings.HasPrefix(first, "[the start is left out]\na whole line\n") || !strings.HasSuffix(first, "the last\n") {
		t.Errorf("got %q", first)
	}
	if !strings.Contains(entries["missing.txt"], "29.log: "+overBudget) {
		t.Errorf("missing.txt: %q", entries["missing.txt"])
	}
	if delete(entries, "missing.txt"); len(fmt.Sprint(entries)) > budget+500 {
		t.Errorf("%d bytes for a budget of %d", len(fmt.Sprint(entries)), budget)
	}
}

func TestReleasesLeaveTheirContentBehind(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprint(w, `{"name": "db", "namespace": "shop", "version": 10, "config": {"a": "LEAK"}, "manifest": "LEAK",
		"info": {"status": "failed", "description": "Upgrade \"db\" failed: cannot patch LEAK", "notes": "LEAK"},
		"chart": {"metadata": {"name": "pg", "version": "1.2.3", "appVersion": "16"}, "values": {"a": "LEAK"}}}`)
	must(t, w.Close())
	damaged := kube.Metadata{Namespace: "shop", Labels: map[string]string{"name": "db", "version": "9", "status": "superseded"}}
	table := revisionTable([]revision{decodeRevision(kube.Metadata{}, base64.StdEncoding.AppendEncode(nil, packed.Bytes())), decodeRevision(damaged, nil)})
	const want = `DESCRIPTION shop db 9 superseded - - - - its Secret cannot be decoded shop db 10 failed pg 1.2.3 16 - Upgrade "db" failed`
	if !strings.HasSuffix(strings.Join(strings.Fields(string(table)), " "), want) {
		t.Errorf("got:\n%s", table)
	}
}
