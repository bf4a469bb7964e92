// Package archname translates between Go's names for the two architectures of hosts and those of uname.
package archname

// Machine returns uname's name for amd64 or arm64, and any other name as it is.
func Machine(arch string) string {
	switch arch {
	case "amd64":
		return "x86_64"
	case "arm64":
		return "aarch64"
	}
	return arch
}

// Go is the inverse of Machine.
func Go(machine string) string {
	switch machine {
	case "x86_64", "x86-64":
		return "amd64"
	case "aarch64":
		return "arm64"
	}
	return machine
}
