package yamlfile

import (
	"bytes"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Text returns a file as UTF-8 with Unix line ends. Bytes that are not text
// become U+FFFD, so that a comment in a legacy encoding does no harm.
func Text(data []byte) string {
	if wide := wideEncoding(data); wide != nil {
		if decoded, err := wide.NewDecoder().Bytes(data); err == nil {
			data = decoded
		}
	}
	text := strings.ToValidUTF8(string(data), string(utf8.RuneError))
	text = strings.TrimRight(text, "\x00\x1a") // Padding, and DOS's end-of-file mark.
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	// Files joined with cat have a byte order mark each.
	return strings.ReplaceAll(strings.TrimLeft(text, "\ufeff"), "\n\ufeff", "\n")
}

// wideEncoding recognises UTF-16 and UTF-32 as YAML does: by a byte order mark, or by the zeros of the first character.
func wideEncoding(data []byte) encoding.Encoding {
	switch {
	case len(data) < 4:
		return nil
	case data[0] == 0 && data[1] == 0:
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case data[2] == 0 && data[3] == 0:
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case data[0] == 0 || bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case data[1] == 0 || bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return nil
}

var (
	blockHeader  = regexp.MustCompile(`(^|\s)[|>][-+0-9]*\s*(#.*)?$`)
	tabAfterDash = regexp.MustCompile(`^( *-) *\t[ \t]*`)
)

// eachStructuralLine calls visit with the index of each line that is not inside a block scalar.
func eachStructuralLine(lines []string, visit func(i int)) {
	blockIndent := -1
	for i, line := range lines {
		if blockIndent >= 0 && (strings.TrimSpace(line) == "" || len(line)-len(strings.TrimLeft(line, " ")) > blockIndent) {
			continue
		}
		blockIndent = -1
		if !isBlank(line) && blockHeader.MatchString(line) {
			key := strings.TrimLeft(line, " -")
			if key[0] == '|' || key[0] == '>' {
				key = strings.TrimLeft(line, " ")
			}
			blockIndent = len(line) - len(key)
		}
		visit(i)
	}
}

func isBlank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

// withoutIdleTabs removes the tabs that the parser refuses although they cannot
// change the meaning: after a list's dash, and on empty or comment lines.
func withoutIdleTabs(text string) string {
	lines := strings.Split(text, "\n")
	eachStructuralLine(lines, func(i int) {
		if isBlank(lines[i]) {
			lines[i] = strings.TrimSpace(lines[i])
		} else {
			lines[i] = tabAfterDash.ReplaceAllString(lines[i], "$1 ")
		}
	})
	return strings.Join(lines, "\n")
}
