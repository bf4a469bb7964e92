package reconfigure

import (
	"context"
	"encoding/json"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/amend"
)

const (
	// statePrefix begins a part's key in a host's state.
	statePrefix = "settings/"
	// stateConfigMap is the ConfigMap with the state of the parts that lie in the cluster.
	stateConfigMap = "kkbundle-settings"
)

// files are a part's texts: by path on a host, or by key in a ConfigMap.
type files map[string]string

type partState struct {
	// Applied is nil for a part that has no state yet.
	Applied amend.Values `json:"applied"`
	// Read describes what the part has read once, at its start, apart from its files.
	Read amend.Values `json:"read,omitempty"`
	// Before holds the old files during a change, and Version the release of Kubernetes that they are for.
	Before  files  `json:"before,omitempty"`
	Version string `json:"version,omitempty"`
}

// A stateStore is a part's state, and the way to replace it.
type stateStore struct {
	partState
	write func(ctx context.Context, text string) error
}

// openState takes a state that cannot be read for none, which costs only the knowledge of what has left the file.
func openState(text string, write func(context.Context, string) error) stateStore {
	b := stateStore{write: write}
	if json.Unmarshal([]byte(text), &b.partState) != nil {
		b.partState = partState{}
	}
	b.Applied = b.Applied.Migrated()
	b.Read = b.Read.Migrated()
	return b
}

func (b stateStore) save(ctx context.Context, r partState) error {
	text, _ := json.Marshal(r) // It holds only strings.
	return b.write(ctx, string(text))
}

func stateOnHost(h *cluster.Host, recorded *state.State, name string) stateStore {
	return openState(recorded.Done[statePrefix+name], func(ctx context.Context, text string) error {
		return state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{statePrefix + name: text}})
	})
}

func isCutOff(h *cluster.Host) bool {
	for key, text := range h.Facts.State.Done {
		if strings.HasPrefix(key, statePrefix) && openState(text, nil).Before != nil {
			return true
		}
	}
	return false
}

func stateInCluster(api kube.Client, recorded files, name string) stateStore {
	return openState(recorded[name], func(ctx context.Context, text string) error {
		object := kube.ConfigMap{Metadata: kube.Metadata{Name: stateConfigMap}, Data: files{name: text}}
		return api.PatchOrCreate(ctx, kube.SystemPath("configmaps", stateConfigMap), object)
	})
}
