//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestTutorial runs every `sh` block of the tutorial, and holds its output to the `text` block after it.
// Each side of the page's "air gap" mark is one shell on the lab's bridge. The first starts in this checkout, and builds the
// kkbundle under test. The second starts with only the two files that the page says to carry, and upstream is gone by then.
//
// This is all that is substituted in the page:
//   - The hosts' addresses, 192.0.2.x, become the lab's.
//   - `kkbundle build` gets --mirror flags that lead to the lab's upstream.
//   - The Manifest pins containerd, runc and the CNI plugins, of which the lab has one version each.
//   - Its Debian entry names the lab's ready-made ISO, since the bridge cannot reach Debian's archive.
func TestTutorial(t *testing.T) {
	checkout, err := filepath.Abs("..")
	check(t, err)
	page, err := os.ReadFile(filepath.Join(checkout, "docs/start/tutorial.md"))
	check(t, err)
	connected, site, found := strings.Cut(forTheLab(t, string(page)), "<!-- air gap -->")
	if !found {
		t.Fatal("the page has no air gap mark")
	}
	needTools(t, upstream.Tools{"curl": "curl"})
	l := lab.Start(t, 2)
	check(t, l.Upstream.Prepare(t.Context(), upstream.Manifest{}))

	require(t, "connected machine", func(t *testing.T) {
		stop, err := l.ServeUpstream()
		check(t, err)
		defer stop()
		follow(t, l, connected, lab.Command{Dir: checkout, Env: goEnvironment(t)})
	})
	check(t, os.Mkdir(lab.Path("site"), 0o700))
	for _, file := range []string{"bundle.tar.gz", "cluster.yaml"} {
		check(t, os.Rename(lab.Path("demo", file), lab.Path("site", file)))
	}
	check(t, os.RemoveAll(lab.Path("demo")))
	t.Run("site machine", func(t *testing.T) { follow(t, l, site, lab.Command{Dir: lab.Path("site")}) })
}

// labComponents pins the components of which the lab has one version each.
const labComponents = `  components:
    containerRuntimes: [{type: containerd, version: ` + upstream.Containerd + `}]
    runc: v` + upstream.Runc + `
    cni: v` + upstream.CNI + "\n"

func forTheLab(t *testing.T, page string) string {
	t.Helper()
	readyMade := fmt.Sprintf(`  - {id: debian, version: "12", repository: {iso: {url: %q}}}`, upstream.ISOURL)
	return replaced(t, withMirrors(t, withLabAddresses(t, page)), "  - {id: debian, version: \"12\"}\n", readyMade+"\n"+labComponents)
}

func withLabAddresses(t *testing.T, text string) string {
	t.Helper()
	return replaced(t, text, "192.0.2.", strings.TrimSuffix(lab.OperatorAddress, "1"))
}

func withMirrors(t *testing.T, page string) string {
	t.Helper()
	return replaced(t, page, "\nkkbundle build ", "\nkkbundle build "+strings.Join(upstream.Mirrors(), " ")+" ")
}

// replaced is strings.ReplaceAll for a text that must hold old.
func replaced(t *testing.T, text, old, replacement string) string {
	t.Helper()
	contains(t, "the text", text, old)
	return strings.ReplaceAll(text, old, replacement)
}

// goEnvironment lets make compile on the bridge, which has another home directory and no network.
func goEnvironment(t *testing.T) []string {
	t.Helper()
	env := []string{"PATH=" + os.Getenv("PATH")}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOPATH", "GOENV"} {
		env = append(env, name+"="+here(t, ".", nil, "go", "env", name))
	}
	return env
}

// shellBlock matches a block of commands, and the block of output that may follow it.
var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```\n)?")

// follow runs the commands of a part of the page in one shell, which stops at the first that fails. It returns all that they printed.
func follow(t *testing.T, l *lab.Lab, part string, shell lab.Command) string {
	t.Helper()
	const endOfBlock = "=== end of block ==="
	blocks := shellBlock.FindAllStringSubmatch(part, -1)
	if len(blocks) == 0 || strings.Contains(shellBlock.ReplaceAllString(part, ""), "```") {
		t.Fatal("want only sh blocks, each with at most one text block straight after it")
	}
	script := "exec 2>&1\n"
	for _, block := range blocks {
		script += block[1] + "echo " + endOfBlock + "\n"
	}
	shell.Args = []string{"bash", "-eo", "pipefail", "-c", script}
	shell.Echo = true
	outputs := strings.Split(l.Start(shell).Wait().Must(t), endOfBlock)
	for i, block := range blocks {
		if shown := block[2]; shown != "" && !excerptOf(outputs[i], shown) {
			t.Errorf("%s\nprinted:\n%s\nbut the page shows:\n%s", block[1], outputs[i], shown)
		}
	}
	return strings.Join(outputs, "")
}

// varying matches what differs between runs.
var varying = regexp.MustCompile(strings.Join([]string{
	`\bv?\d+\.\d+\.\d+\b`,           // a version
	`\b(\d+m ?)?[\d.]+ ?(ms|s|m)\b`, // a duration
	`[\d.]+ ([KMG]i)?B\b`,           // a size
	`-[0-9a-z]{5,10}-[0-9a-z]{5}:`,  // the end of a pod's name
}, "|"))

// excerptOf reports whether shown is the whole output, apart from spacing, what varies, and lines left out as "...".
func excerptOf(output, shown string) bool {
	pattern := "^"
	for line := range strings.Lines(steady(shown)) {
		if line == "...\n" {
			pattern += `(.*\n)*`
		} else {
			pattern += regexp.QuoteMeta(line)
		}
	}
	return regexp.MustCompile(pattern + "$").MatchString(steady(output))
}

// steady returns text without empty lines, with single spaces, and with # for what varies.
func steady(text string) string {
	var lines strings.Builder
	for line := range strings.Lines(varying.ReplaceAllString(text, "#")) {
		if words := strings.Fields(line); len(words) > 0 {
			lines.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return lines.String()
}
