package selfexe

import "testing"

func TestFinderSeesAcrossWrites(t *testing.T) {
	f := &finder{needle: []byte("needle")}
	for _, piece := range []string{"hay nee", "d", "l"} {
		_, _ = f.Write([]byte(piece))
	}
	early := f.found
	if _, _ = f.Write([]byte("e hay")); early || !f.found {
		t.Errorf("found early: %t, in the end: %t", early, f.found)
	}
}
