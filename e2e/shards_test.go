package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A scenario that shards.txt leaves out would never run, and nothing would say so.
func TestEachScenarioIsInOneShard(t *testing.T) {
	matches := func(file, pattern string) (found []string) {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			found = append(found, strings.Fields(match[1])...)
		}
		return found
	}
	files, err := filepath.Glob("*_test.go")
	if err != nil {
		t.Fatal(err)
	}
	var scenarios []string
	for _, file := range files {
		if matches(file, `^//go:build (e2e)`) != nil {
			scenarios = append(scenarios, matches(file, `(?m)^func Test(\w+)\(t \*testing\.T\)`)...)
		}
	}
	sharded := matches("shards.txt", `(?m)^[a-z0-9-]+:(.*)`)
	for _, name := range scenarios {
		i := slices.Index(sharded, name)
		if i < 0 {
			t.Errorf("shards.txt lacks %s", name)
			continue
		}
		sharded = slices.Delete(sharded, i, i+1)
	}
	if len(sharded) > 0 {
		t.Errorf("shards.txt has %q twice, or they are no scenarios", sharded)
	}
}
