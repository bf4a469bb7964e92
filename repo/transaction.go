package repo

import (
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
)

// Requirement is a package that a host should have.
type Requirement struct {
	// Name is the package's name, or a name that some package provides.
	Name string `json:"name"`
	// Commands, if any, are what the package is wanted for. A host that has one of them, from whatever package, lacks nothing.
	Commands []string `json:"commands,omitempty"`
	// Optional packages are installed if the ISO has them; a cluster works without.
	Optional bool `json:"optional,omitempty"`
	// Version, if set, is the one that the host must have of the package that is called Name.
	Version string `json:"version,omitempty"`
	// IfOlder limits the requirement to a host that has an older version of the package.
	IfOlder bool `json:"ifOlder,omitempty"`
}

// metBy reports whether a host's packages meet the requirement.
func (r Requirement) metBy(format catalog.Format, installed []*catalog.Package) bool {
	switch {
	case r.Version == "":
		return catalog.Find(format, installed, r.Name) != nil
	case r.IfOlder:
		return r.find(format, installed, catalog.Less) == nil || r.find(format, installed, catalog.Equal|catalog.Greater) != nil
	}
	return r.find(format, installed, catalog.Equal) != nil
}

// find returns the package of the requirement's name whose version compares in this way to the requirement's, or nil.
func (r Requirement) find(format catalog.Format, packages []*catalog.Package, op catalog.Op) *catalog.Package {
	for _, p := range packages {
		if p.Name == r.Name && op.Allows(format.Compare(p.Version, r.Version)) {
			return p
		}
	}
	return nil
}

// Features are the choices of a cluster that call for packages.
type Features struct {
	IPVS   bool // kube-proxy runs in IPVS mode.
	Chrony bool // NTP servers are to be set.
	// Extra are the packages that the user lists.
	Extra []string
}

// Required returns the packages that a Kubernetes node should have.
func Required(family Family, features Features) []Requirement {
	named := func(deb, rpm string) string {
		if family == RPM {
			return rpm
		}
		return deb
	}
	requirements := []Requirement{
		{Name: named("conntrack", "conntrack-tools"), Commands: []string{"conntrack"}},
		{Name: "iptables", Commands: []string{"iptables"}},
		{Name: named("iproute2", "iproute"), Commands: []string{"ip"}},
		// Only port-forward on old runtimes and a few network plugins use these; kubeadm at most warns.
		{Name: "socat", Commands: []string{"socat"}, Optional: true},
		{Name: "ebtables", Commands: []string{"ebtables"}, Optional: true},
		{Name: "ethtool", Commands: []string{"ethtool"}, Optional: true},
		{Name: "ipset", Commands: []string{"ipset"}, Optional: !features.IPVS},
	}
	if features.IPVS { // kube-proxy speaks netlink; ipvsadm is for the operator, and for clearing the tables.
		requirements = append(requirements, Requirement{Name: "ipvsadm", Commands: []string{"ipvsadm"}, Optional: true})
	}
	if features.Chrony {
		requirements = append(requirements, Requirement{Name: "chrony", Commands: []string{"chronyd"}})
	}
	for _, name := range features.Extra {
		requirements = append(slices.DeleteFunc(requirements, func(r Requirement) bool { return r.Name == name }), Requirement{Name: name})
	}
	return requirements
}

// defaultPackages returns what a repository holds unless told otherwise: all that [Required] can ask for, whatever the features.
func defaultPackages(family Family) []string {
	var names []string
	for _, requirement := range Required(family, Features{IPVS: true, Chrony: true}) {
		names = append(names, requirement.Name)
	}
	return names
}

// Transaction is what installing would do to a host. It never downgrades a package.
type Transaction struct {
	// Requirements are those that the transaction meets.
	Requirements []Requirement `json:"wants,omitempty"`
	Install      []Change      `json:"install,omitempty"`
	Upgrade      []Change      `json:"upgrade,omitempty"`
	// Remove has systemd-timesyncd where chrony takes its place, and never another package.
	Remove []string `json:"remove,omitempty"`
	// Repair is set if dpkg was interrupted, and must finish its work first.
	Repair bool `json:"repair,omitempty"`
	// Skipped has a sentence for each optional package that cannot be installed.
	Skipped []string `json:"skipped,omitempty"`
	// Busy names the process that held the package manager's lock. Installing waits for it.
	Busy string `json:"busy,omitempty"`
}

// Change is one package to be unpacked.
type Change struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// From is the installed version, for an upgrade.
	From string `json:"from,omitempty"`
	// Path is the package's file in the ISO.
	Path string `json:"path"`
	Size int64  `json:"size"`
}

func (t Transaction) changes() []Change { return slices.Concat(t.Install, t.Upgrade) }

// Empty reports whether there is nothing to do.
func (t Transaction) Empty() bool { return len(t.Install)+len(t.Upgrade) == 0 && !t.Repair }

// String is the line for a plan, such as "install conntrack, libnfnetlink0; upgrade libmnl0 1.0.4-2 to 1.0.4-3".
func (t Transaction) String() string {
	var parts, installs, upgrades []string
	if t.Busy != "" {
		parts = append(parts, "wait for "+t.Busy)
	}
	if t.Repair {
		parts = append(parts, "finish dpkg's interrupted work")
	}
	for _, c := range t.Install {
		installs = append(installs, c.Name)
	}
	for _, c := range t.Upgrade {
		upgrades = append(upgrades, fmt.Sprintf("%s %s to %s", c.Name, c.From, c.Version))
	}
	if len(installs) > 0 {
		parts = append(parts, "install "+strings.Join(installs, ", "))
	}
	if len(upgrades) > 0 {
		parts = append(parts, "upgrade "+strings.Join(upgrades, ", "))
	}
	if len(t.Remove) > 0 {
		parts = append(parts, "remove "+strings.Join(t.Remove, ", "))
	}
	if t.Empty() {
		return "nothing to install"
	}
	return strings.Join(parts, "; ")
}

// add records a change, unless it is there already.
func (t *Transaction) add(c Change) {
	if slices.ContainsFunc(t.changes(), func(have Change) bool { return have.Path == c.Path }) {
		return
	}
	if c.From == "" || c.From == c.Version { // The same version again repairs a half-unpacked package.
		c.From = ""
		t.Install = append(t.Install, c)
	} else {
		t.Upgrade = append(t.Upgrade, c)
	}
}
