package repo

import "strings"

// codenames maps the releases of Debian and Ubuntu to the names that their archives use.
var codenames = map[string]map[string]string{
	"debian": {"10": "buster", "11": "bullseye", "12": "bookworm", "13": "trixie"},
	"ubuntu": {"18.04": "bionic", "20.04": "focal", "22.04": "jammy", "24.04": "noble", "26.04": "resolute"},
}

// codename returns the archive's name for a release such as debian 12.5 or ubuntu 22.04.3, or "".
func codename(id, version string) string {
	for release, name := range codenames[strings.ToLower(id)] {
		if version == release || strings.HasPrefix(version, release+".") {
			return name
		}
	}
	return ""
}

// numbers returns a version's leading numbers: [22 3] for "22.03-LTS", and [10] for Kylin's "V10SP3".
func numbers(version string) []int {
	var result []int
	for part := range strings.SplitSeq(strings.TrimLeft(version, "vV"), ".") {
		n, digits := 0, 0
		for ; digits < len(part) && digits < 9 && part[digits] >= '0' && part[digits] <= '9'; digits++ {
			n = n*10 + int(part[digits]-'0')
		}
		if digits > 0 {
			result = append(result, n)
		}
		if digits == 0 || digits < len(part) {
			break
		}
	}
	return result
}

func sameMajor(a, b string) bool {
	x, y := numbers(a), numbers(b)
	return len(x) > 0 && len(y) > 0 && x[0] == y[0]
}
