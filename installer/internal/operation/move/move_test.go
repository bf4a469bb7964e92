package move

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
)

func change(from, to string) state.Readdress {
	return state.Readdress{From: netip.MustParseAddr(from), To: netip.MustParseAddr(to)}
}

var changes = []state.Readdress{change("192.0.2.1", "192.0.2.2"), change("192.0.2.2", "192.0.2.1"), change("2001:db8::1", "2001:db8:1::9")}

func TestOnlyWholeAddressesAreReplaced(t *testing.T) {
	for text, want := range map[string]string{
		"a=https://192.0.2.1:2380,b=https://192.0.2.2:2380": "a=https://192.0.2.2:2380,b=https://192.0.2.1:2380",
		"192.0.2.10 192.0.2.21 1192.0.2.1":                  "192.0.2.10 192.0.2.21 1192.0.2.1",
		"--node-ip=192.0.2.1,2001:db8::1":                   "--node-ip=192.0.2.2,2001:db8:1::9",
		"https://[2001:db8::1]:6443 2001:db8::10":           "https://[2001:db8:1::9]:6443 2001:db8::10",
	} {
		if got := string(readdressed([]byte(text), changes)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestASecondRewriteDoesNotUndoAChangeOfPlaces(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etcd.env")
	if err := os.WriteFile(path, []byte("192.0.2.1"), 0o600); err != nil {
		t.Fatal(err)
	}
	r := rewrite{Patterns: []string{path}, Changes: changes, Originals: t.TempDir()}
	for i, want := range []string{"192.0.2.1", "192.0.2.2", "192.0.2.2"} {
		r.Write = i > 0
		changed, err := r.do()
		if got, _ := os.ReadFile(path); err != nil || len(changed) != 1 || string(got) != want {
			t.Errorf("pass %d: %v changed (%v), and it has %s, want %s", i, changed, err, got, want)
		}
	}
}

func TestTheRelayLeadsOnlyWhereItIsTold(t *testing.T) {
	member := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) }))
	defer member.Close()
	proxy := httptest.NewServer(&relay{routes: map[string]string{"127.0.0.1:1": member.Listener.Addr().String()}})
	defer proxy.Close()
	client := member.Client()
	transport, _ := client.Transport.(*http.Transport)
	transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }
	get := func(address string) (string, error) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}
	if got, err := get("https://127.0.0.1:1"); got != "127.0.0.1:1" {
		t.Errorf("the old address gives %q, %v", got, err)
	}
	if got, err := get(member.URL); err == nil {
		t.Errorf("an address with no route gives %q", got)
	}
}
