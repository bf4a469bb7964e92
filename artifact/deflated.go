package artifact

import "io"

// Deflated returns an entry's content as the raw deflate stream that the bundle holds, or nil if it holds it
// in another form. The stream is not checked: whoever inflates it must compare the hash.
func (b *Bundle) Deflated(path string) io.Reader {
	it, err := b.find(path)
	if err != nil || it.member == nil || it.member.Deflate == nil {
		return nil
	}
	return it.member.Stream(it.owner.files)
}
