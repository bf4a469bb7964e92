package kubeyaml

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

var (
	namesSecret = regexp.MustCompile(`(?i)pass(w|phrase|$)|pwd|pw$|secret|token|credential|key$|dsn$|license|salt$|^auth$`)
	// These keys name where a secret is kept.
	pointerKey = regexp.MustCompile(`(?i)^existing|(name|file|path|ref|tag|version|pullsecrets?|topologykey)$|^user(name|id)?$`)
	opaque     = regexp.MustCompile(`^[^\s/.]{10,}$`)
)

// SecretValues returns the values whose key says that they are secret, and those that look generated.
// Hiding all of them would take words such as "nginx" and "ClusterIP" out of every error.
func SecretValues(key string, value any) (secrets []string) {
	named := namesSecret.MatchString(key) && !pointerKey.MatchString(key)
	switch v := value.(type) {
	case map[string]any:
		for inner, item := range v {
			if name, ok := v["name"].(string); ok && inner == "value" { // An entry of a list of variables.
				inner = name
			} else if named && key != "auth" && !pointerKey.MatchString(inner) {
				inner = key
			}
			secrets = append(secrets, SecretValues(inner, item)...)
		}
	case []any:
		for _, item := range v {
			secrets = append(secrets, SecretValues(key, item)...)
		}
	case string:
		generated := opaque.MatchString(v) && strings.ContainsAny(v, "0123456789") && !pointerKey.MatchString(key)
		if named || generated {
			secrets = append(secrets, v)
		}
	case int, int64, uint64, float64:
		if named {
			text, _ := json.Marshal(v) // Values that were JSON have only floats, which fmt would give an exponent.
			secrets = append(secrets, string(text))
		}
	}
	return secrets
}

// Secrets returns all data of the Secrets among the objects, and the values of containers' variables whose names say that they are secret.
// sure leaves out the data that may be an ordinary word, such as a user's name.
func (objects Objects) Secrets() (all, sure []string) {
	for _, secret := range objects.OfKind("Secret") {
		for _, field := range []string{"data", "stringData"} {
			entries, _ := secret.Get(field).Value().(map[string]any)
			for key, entry := range entries {
				text := fmt.Sprint(entry)
				all = append(all, text)
				if decoded, err := base64.StdEncoding.DecodeString(text); err == nil && field == "data" {
					text = string(decoded)
					all = append(all, text)
				}
				sure = append(sure, SecretValues(key, text)...)
			}
		}
	}
	for _, container := range objects.Containers() {
		sure = append(sure, SecretValues("", container.Get("env").Value())...)
	}
	return append(all, sure...), sure
}
