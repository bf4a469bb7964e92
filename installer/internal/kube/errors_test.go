package kube

import (
	"fmt"
	"net/http"
	"testing"
)

func TestOnlyAnInternalErrorThatPassesIsWaitedOut(t *testing.T) {
	for message, want := range map[string]bool{
		"rpc error: code = Unavailable desc = keepalive ping failed to receive ACK within timeout": true,
		"etcdserver: leader changed":                  true,
		"etcdserver: mvcc: database space exceeded":   false,
		"rpc error: code = ResourceExhausted desc = ": false,
	} {
		err := newStatusError(request{}, response{Code: http.StatusInternalServerError, Body: fmt.Appendf(nil, `{"message": %q}`, message)})
		if IsTransient(err) != want {
			t.Errorf("%s: transient is %t", message, !want)
		}
	}
}
