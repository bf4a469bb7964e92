package repo

import "kkbundle.dev/kkbundle/manifest"

// KnowsArchives reports whether Resolve can find a system's packages without being given its repositories.
func KnowsArchives(os manifest.OperatingSystem) bool {
	_, known := systemOf(os).Defaults()
	return known
}
