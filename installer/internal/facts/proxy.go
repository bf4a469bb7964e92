package facts

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/internal/host"
)

// Proxy is a service's proxy variables. The proxy's URL may hold a password, and stays on the host.
type Proxy struct {
	HTTP, HTTPS bool
	NoProxy     string
}

// proxies returns the settings of those units that would start with a proxy.
func proxies(ctx context.Context, units []string) map[string]Proxy {
	if len(units) == 0 {
		return nil
	}
	manager, _ := host.Exec(ctx, host.Command{Args: []string{"systemctl", "show-environment"}, Timeout: time.Minute})
	found := map[string]Proxy{}
	for _, unit := range units {
		// The files are read here, since systemd ignores the drop-ins of a unit that is not installed yet.
		var text strings.Builder
		for _, name := range []string{unit, "service.d/*.conf", unit + ".d/*.conf"} {
			for _, dir := range []string{"/usr/lib", "/lib", "/run", "/etc"} {
				files, _ := filepath.Glob(dir + "/systemd/system/" + name)
				for _, file := range files {
					text.WriteString(readText(file) + "\n")
				}
			}
		}
		if p := proxyOf(manager.Text(), text.String(), readText); p.HTTP || p.HTTPS {
			found[unit] = p
		}
	}
	return found
}

var proxyVariable = regexp.MustCompile(`(?im)(?:^|[\s"'])((?:https?|no)_proxy)=\$?["']?((?:, +|[^\s"'])*)`)

// proxyOf applies a unit's settings to the manager's environment, in systemd's order.
func proxyOf(manager, unit string, read func(path string) string) Proxy {
	settings := map[string]string{}
	for line := range strings.Lines(unit) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if key == "EnvironmentFile" && value != "" {
			value = read(strings.TrimPrefix(value, "-")) + "\n"
		}
		if settings[key] += value + "\n"; value == "" { // An empty assignment resets the list.
			delete(settings, key)
		}
	}
	env := map[string]string{}
	for line := range strings.Lines(manager + "\n" + settings["Environment"] + settings["EnvironmentFile"]) {
		for _, match := range proxyVariable.FindAllStringSubmatch(line, -1) {
			if !strings.HasPrefix(strings.TrimSpace(line), "#") {
				env[match[1]] = match[2]
			}
		}
	}
	for _, name := range strings.Fields(settings["UnsetEnvironment"]) {
		delete(env, name)
	}
	get := func(name string) string { return cmp.Or(env[name], env[strings.ToLower(name)]) }
	return Proxy{HTTP: get("HTTP_PROXY") != "", HTTPS: get("HTTPS_PROXY") != "", NoProxy: get("NO_PROXY")}
}
