package artifact

import (
	"errors"
	"os"
)

// scratchFile is a temporary file that is gone after Close and, except on Windows, also after a crash.
type scratchFile struct {
	*os.File
	unlinked bool
}

func newScratchFile(dir string) (*scratchFile, error) {
	f, err := os.CreateTemp(dir, ".kkbundle-*.partial")
	if err != nil {
		return nil, err
	}
	return &scratchFile{f, os.Remove(f.Name()) == nil}, nil
}

func (f *scratchFile) Close() error {
	if f.unlinked {
		return f.File.Close()
	}
	return errors.Join(f.File.Close(), os.Remove(f.Name()))
}
