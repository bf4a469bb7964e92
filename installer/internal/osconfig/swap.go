package osconfig

import (
	"context"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/host"
)

const (
	fstab      = "/etc/fstab"
	swapMarker = "# off for Kubernetes: "
)

func (o settings) swap(ctx context.Context, h *site.Host) (engine.Work, error) {
	if !h.Spec.IsNode() || h.Facts.Container {
		return nil, nil
	}
	set, err := editShared(ctx, h, fstab, "no swap at boot", withoutSwap)
	if err != nil {
		return nil, err
	}
	if len(h.Facts.Swap) > 0 {
		// zram and partitions that systemd finds by their type are not in fstab.
		set.Files = append(set.Files, converge.File{Path: site.UnitDir + "/swap.target", Link: "/dev/null", Why: "no swap at boot"})
	}
	work, err := converge.Observe(ctx, h.Conn, set)
	if len(h.Facts.Swap) > 0 {
		work.Add("turn off swap on "+strings.Join(h.Facts.Swap, ", "), func(ctx context.Context) error {
			_, err := h.Conn.Run(ctx, host.Command{Args: []string{"swapoff", "-a"}})
			return engine.Explain(err, nil, "free enough memory to hold what is swapped out, then run the same command again")
		})
	}
	return work, err
}

func withoutSwap(table string) string {
	var b strings.Builder
	for line := range strings.Lines(table) {
		if f := strings.Fields(line); len(f) > 2 && f[2] == "swap" && !strings.HasPrefix(f[0], "#") {
			b.WriteString(swapMarker)
		}
		b.WriteString(line)
	}
	return b.String()
}

func withSwap(table string) string { return strings.ReplaceAll(table, swapMarker, "") }
