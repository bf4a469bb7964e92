package status

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/etcd"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/host"
	"kkbundle.dev/kkbundle/internal/needs"
	"kkbundle.dev/kkbundle/manifest"
)

// Etcd is the cluster's store.
type Etcd struct {
	Type    string   `json:"type,omitempty"`
	Members []Member `json:"members"`
}

// Member is an etcd member of the Cluster file, or one that the others know of.
type Member struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Health
	Version string `json:"version,omitempty"`
	Leader  bool   `json:"leader"`
	Learner bool   `json:"learner,omitempty"`
	DBBytes int64  `json:"dbBytes,omitempty"`
}

// etcdQuery names a member, and the files on the asking host that give access to it.
type etcdQuery struct{ Name, Endpoint, CAFile, CertFile, KeyFile string }

type etcdAnswer struct {
	Member Member
	ID     string
	Peers  []etcdPeer
}

type etcdPeer struct {
	ID, Name string
	PeerURLs []string
}

func members(ctx context.Context, s *site.Site) []Member {
	queries, askers := expectedMembers(s)
	answers := each(ctx, queries, func(ctx context.Context, q etcdQuery) etcdAnswer {
		// A member may work although SSH does not reach its host, so another asks it then.
		answer, err := etcdAnswer{}, errors.New("no host that may ask it can be reached")
		if len(askers) > 0 {
			from := askers[max(0, slices.Index(askers, s.Host(q.Name)))]
			q.CAFile, q.CertFile, q.KeyFile = etcdAccess(s, from)
			answer, err = etcdProc.Call(ctx, from.Conn, q)
		}
		answer.Member.Name, answer.Member.Endpoint, answer.Member.Health = cmp.Or(q.Name, answer.Member.Name), q.Endpoint, healthOf(err)
		return answer
	})
	return withStrangers(answers, s.Record.Decisions.EtcdType == needs.EtcdExternal)
}

// withStrangers lists the members that were asked, and those that only etcd knows: they count towards its quorum.
func withStrangers(answers []etcdAnswer, external bool) (list []Member) {
	var peers []etcdPeer
	for _, a := range answers {
		if list = append(list, a.Member); peers == nil {
			peers = a.Peers
		}
	}
	for _, peer := range peers {
		asked := slices.ContainsFunc(answers, func(a etcdAnswer) bool {
			return a.ID == peer.ID || slices.ContainsFunc(peer.PeerURLs, func(u string) bool { return hostOf(u) == hostOf(a.Member.Endpoint) })
		})
		if !asked && !external {
			list = append(list, Member{Name: peer.Name, Endpoint: strings.Join(peer.PeerURLs, ","), Health: Health{Warning, "it is a member, but not in the Cluster file"}})
		}
	}
	return list
}

func hostOf(address string) string {
	if u, err := url.Parse(address); err == nil {
		return u.Hostname()
	}
	return address
}

// expectedMembers returns the file's members, and the hosts that hold a certificate to ask them with.
func expectedMembers(s *site.Site) (queries []etcdQuery, askers []*site.Host) {
	role, port := manifest.RoleControlPlane, 2379
	switch s.Record.Decisions.EtcdType {
	case needs.EtcdExternal:
		for _, endpoint := range s.Spec.Etcd.External.Endpoints {
			queries = append(queries, etcdQuery{Endpoint: endpoint})
		}
		return queries, s.ControlPlanes()
	case needs.EtcdKubeKey:
		role, port = manifest.RoleEtcd, s.Spec.Etcd.Port
	}
	for _, spec := range s.Cluster.HostsWithRole(role) {
		address := net.JoinHostPort(spec.InternalIPs()[0].String(), strconv.Itoa(port))
		queries = append(queries, etcdQuery{Name: spec.NodeName(), Endpoint: "https://" + address})
	}
	return queries, s.With(role)
}

func etcdAccess(s *site.Site, h *site.Host) (ca, cert, key string) {
	switch s.Record.Decisions.EtcdType {
	case needs.EtcdExternal:
		access := etcd.AccessOf(s)
		return access.CAFile, access.CertFile, access.KeyFile
	case needs.EtcdKubeKey:
		admin := etcd.CertDir + "/admin-" + h.Spec.Name
		return etcd.CAFile, admin + ".pem", admin + "-key.pem"
	}
	const dir = site.KubeDir + "/pki/etcd/"
	return dir + "ca.crt", dir + "healthcheck-client.crt", dir + "healthcheck-client.key"
}

// etcdProc speaks HTTP, since only one of the three types of etcd comes with etcdctl.
var etcdProc = host.NewProc("status.etcd", askEtcd)

func askEtcd(ctx context.Context, q etcdQuery, _ io.Reader) (a etcdAnswer, err error) {
	config, err := q.tls()
	if err != nil {
		return a, err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	defer client.CloseIdleConnections()
	var verdict struct{ Health, Reason string }
	// etcd itself takes seven seconds to say that it has no quorum.
	if err := q.ask(ctx, client, 8*time.Second, "/health", &verdict); err != nil {
		return a, err
	}
	// The rest is detail, from a gateway that an external etcd may have turned off.
	var status struct {
		Header struct {
			ID string `json:"member_id"`
		}
		Version, Leader string
		DBSize          int64 `json:",string"`
		IsLearner       bool
	}
	var list struct{ Members []etcdPeer }
	_ = q.ask(ctx, client, time.Second, "/v3/maintenance/status", &status)
	a.ID = status.Header.ID
	a.Member = Member{Version: status.Version, Leader: a.ID != "" && a.ID == status.Leader, Learner: status.IsLearner, DBBytes: status.DBSize}
	if verdict.Health != "true" {
		return a, fmt.Errorf("it is not healthy: %s", cmp.Or(verdict.Reason, "it gives no reason, and may lack a quorum"))
	}
	_ = q.ask(ctx, client, time.Second, "/v3/cluster/member/list", &list)
	a.Peers = list.Members
	if i := slices.IndexFunc(a.Peers, func(p etcdPeer) bool { return p.ID == a.ID }); i >= 0 {
		a.Member.Name = a.Peers[i].Name
	}
	return a, nil
}

func (q etcdQuery) ask(ctx context.Context, client *http.Client, limit time.Duration, path string, result any) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	method, body := http.MethodGet, ""
	if strings.HasPrefix(path, "/v3/") {
		method, body = http.MethodPost, "{}"
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(q.Endpoint, "/")+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("it does not answer: %w", cmp.Or(errors.Unwrap(err), err))
	}
	defer resp.Body.Close()
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(result) != nil {
		return fmt.Errorf("its answer to %s is not etcd's: %s", path, resp.Status)
	}
	return nil
}

func (q etcdQuery) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if q.CAFile != "" {
		ca, err := os.ReadFile(q.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(ca)
	}
	if q.CertFile == "" {
		return config, nil
	}
	pair, err := tls.LoadX509KeyPair(q.CertFile, q.KeyFile)
	config.Certificates = []tls.Certificate{pair}
	return config, err
}
