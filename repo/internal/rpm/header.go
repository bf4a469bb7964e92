package rpm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

const (
	leadSize      = 96
	maxHeaderSize = 32 << 20
)

// Tags of the signature header.
// https://github.com/rpm-software-management/rpm/blob/002b9741d1/docs/manual/signatures_digests.md
const (
	// Signatures of the main header, and of that and the payload.
	tagDSA, tagRSA = 267, 268
	tagPGP, tagGPG = 1002, 1005

	tagHeaderDigest = 273
	tagSignedSize   = 1000 // of the main header and the payload
)

// Tags of the main header. https://github.com/rpm-software-management/rpm/blob/076c6defbc/docs/manual/tags.md
const (
	tagName             = 1000
	tagVersion          = 1001
	tagRelease          = 1002
	tagEpoch            = 1003
	tagSummary          = 1004
	tagBuildTime        = 1006
	tagSize             = 1009
	tagArch             = 1022
	tagSourceRPM        = 1044
	tagDirIndexes       = 1116
	tagBaseNames        = 1117
	tagDirNames         = 1118
	tagPayloadDigest    = 5092 // since rpm 4.14
	tagPayloadAlgorithm = 5093
)

// The types of a tag's values.
const (
	int32Type  = 4
	binaryType = 7
)

// start is all of an RPM file that comes before its payload.
type start struct {
	isSource         bool
	signatures, main header
}

func readStart(r io.Reader) (s start, err error) {
	lead := make([]byte, leadSize)
	if _, err := io.ReadFull(r, lead); err != nil {
		return s, err
	}
	s.isSource = binary.BigEndian.Uint16(lead[6:]) == 1
	if s.signatures, err = readHeader(r); err != nil {
		return s, err
	}
	if _, err := io.CopyN(io.Discard, r, int64(-len(s.signatures.raw)&7)); err != nil {
		return s, err
	}
	s.main, err = readHeader(r)
	return s, err
}

// header is one of the two lists of tagged values that an RPM file starts with.
type header struct{ raw, index, data []byte }

func readHeader(r io.Reader) (header, error) {
	intro := make([]byte, 16)
	if _, err := io.ReadFull(r, intro); err != nil {
		return header{}, err
	}
	indexSize := 16 * int64(binary.BigEndian.Uint32(intro[8:]))
	dataSize := int64(binary.BigEndian.Uint32(intro[12:]))
	if string(intro[:3]) != "\x8e\xad\xe8" || indexSize+dataSize > maxHeaderSize {
		return header{}, errors.New("a header is malformed")
	}
	raw := bytes.NewBuffer(intro)
	if _, err := io.CopyN(raw, r, indexSize+dataSize); err != nil {
		return header{}, err
	}
	return header{raw: raw.Bytes(), index: raw.Bytes()[16 : 16+indexSize], data: raw.Bytes()[16+indexSize:]}, nil
}

// entry returns the type and number of a tag's values, and the data from where they start. For an absent tag that is nil.
func (h header) entry(tag uint32) (kind uint32, count int, data []byte) {
	for at := 0; at < len(h.index); at += 16 {
		field := func(n int) uint32 { return binary.BigEndian.Uint32(h.index[at+4*n:]) }
		if field(0) == tag && field(2) <= uint32(len(h.data)) {
			data = h.data[field(2):]
			return field(1), int(min(field(3), uint32(len(data)))), data
		}
	}
	return 0, 0, nil
}

// value returns the bytes, or the first string, of the first of the tags that is there.
func (h header) value(tags ...uint32) []byte {
	for _, tag := range tags {
		if kind, count, data := h.entry(tag); kind == binaryType {
			return data[:count]
		} else if data != nil {
			text, _, _ := bytes.Cut(data, []byte{0})
			return text
		}
	}
	return nil
}

func (h header) texts(tag uint32) (texts []string) {
	for _, count, data := h.entry(tag); len(texts) < count && len(data) > 0; {
		var text []byte
		text, data, _ = bytes.Cut(data, []byte{0})
		texts = append(texts, string(text))
	}
	return texts
}

func (h header) numbers(tag uint32) (numbers []uint64) {
	for kind, count, data := h.entry(tag); kind == int32Type && len(numbers) < count && len(data) >= 4; data = data[4:] {
		numbers = append(numbers, uint64(binary.BigEndian.Uint32(data)))
	}
	return numbers
}

// number is zero for an absent tag.
func (h header) number(tag uint32) uint64 { return append(h.numbers(tag), 0)[0] }
