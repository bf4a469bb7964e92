package progress

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"4GB": 4e9, "4g": 4e9, "4 GiB": 4 << 30, "4.7GB": 47e8, "700MB": 7e8, "1.5Ki": 1536, "8192": 8192, "8192B": 8192,
		"": 0, "0": 0, "-1GB": 0, "GB": 0, "4XB": 0, "4,7GB": 0, "1e9": 0, "99999999TB": 0,
	} {
		if got, err := ParseSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: %d, %v", text, got, err)
		}
	}
}
