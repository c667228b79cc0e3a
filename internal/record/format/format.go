// Package format turns a record into the bytes that every back end stores.
//
// A value is one line, then tagged fields, then the payload. A running record has no payload,
// and its steps are appended to it as they are saved. README.md is the reference; every
// later release must read what this one wrote. codec.go seals a value under the store's secret.
package format

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/scratch"
)

const (
	// Format 1 has the failure's text where format 2 has fields. Format 3 is format 2 with a job,
	// which releases that know no jobs must refuse.
	version1, version2, version3 = "1", "2", "3"

	headFields   = 10
	none         = "-"
	checksumSize = 8
	maxCount     = 1 << 43 // as milliseconds, it fits a time.Duration

	// MaxHead bounds the first line.
	MaxHead = 256
)

var checksums = crc32.MakeTable(crc32.Castagnoli)

// encode returns a record's value. One of format 1 stays so until it needs more, for the sake of the server that owns it.
func encode(r *record.Record) string {
	buffer := scratch.Get()
	defer buffer.Release()

	// The first line has the length of the fields and a checksum of all, so it is built after the rest.
	version, rest, payload := version2, appendFields(append(buffer.Bytes, '\n'), r), r.Result
	if r.HasSealedAnswer() { // a release that cannot open it skips the field, and finds an answer that was not kept
		rest, payload = rest.text(tagAnswer, payload[len(record.SealedAnswer):]), r.Kind.NotKept()
	}
	if r.Job != nil {
		version = version3
	} else if fitsVersion1(r) {
		version, rest = version1, append(rest[:1], r.Failure...)
	}
	fieldsSize, restSize := len(rest)-1, len(rest)+len(payload)

	b := append(append(append(rest, payload...), version...), ' ')
	b = append(append(b, r.Owner...), ' ', byte(r.State), byte(r.Kind))
	if r.Reported {
		b = append(b, '!')
	}
	b = append(append(b, ' '), cmp.Or(r.Fingerprint, none)...)
	for _, n := range [...]int64{r.Started.UnixMilli(), int64(r.Attempts), r.DoubtRetention.Milliseconds(), int64(fieldsSize)} {
		b = strconv.AppendInt(append(b, ' '), n, 10)
	}
	b = append(append(append(b, ' '), cmp.Or(r.Host, none)...), ' ')
	buffer.Bytes = b
	return string(appendChecksum(b[restSize:], b[:restSize])) + "\n" + string(b[1:restSize])
}

func fitsVersion1(r *record.Record) bool {
	return r.Legacy && r.State != record.Free && r.State != record.Interrupted &&
		r.Mode == record.Plain && r.Label+r.UnknownFields == "" && !r.HasSealedAnswer() &&
		len(r.Notes)+len(r.Steps) == 0 && r.Provider == record.Provider{Seed: r.Fingerprint}
}

// appendChecksum adds to before the checksum of all that surrounds it.
func appendChecksum(before, after []byte) []byte {
	sum := crc32.Update(crc32.Checksum(before, checksums), checksums, after)
	return hex.AppendEncode(before, []byte{byte(sum >> 24), byte(sum >> 16), byte(sum >> 8), byte(sum)})
}

func decode(value string) (*record.Record, error) {
	head, rest, complete := strings.Cut(value, "\n")
	var words [headFields]string
	count := 0
	for word := range strings.SplitSeq(head[:min(len(head), MaxHead)], " ") {
		words[min(count, headFields-1)], count = word, count+1
	}
	version := words[0]
	known := statesOf(version) != ""
	if _, err := strconv.ParseUint(version, 10, 16); err == nil && !known {
		return nil, record.ErrNewer
	}
	if !complete || len(head) >= MaxHead || count != headFields || !known {
		return nil, corrupt("its first line is malformed")
	}
	r, fieldsSize, err := decodeHead(words)
	if err != nil || fieldsSize > int64(len(rest)) {
		return nil, cmp.Or(err, corrupt("it is cut short"))
	}
	fields, saved := rest[:fieldsSize], ""
	r.Result = rest[fieldsSize:]
	if version != version1 && r.State == record.Running {
		r.Result, saved = "", r.Result
	}
	if !hasChecksum(value[:len(value)-len(saved)], len(head)-len(words[headFields-1]), len(head)) {
		return nil, corrupt("its checksum is wrong")
	}
	if version == version1 {
		r.Failure, r.Legacy = fields, true
		return r, nil
	}
	if err := decodeFields(r, fields, saved); err != nil {
		return nil, err
	}
	if (r.Job != nil) != (version == version3) {
		return nil, corrupt("its job does not go with its format")
	}
	return r, nil
}

// statesOf returns those that a format may have, or none if it is unknown.
func statesOf(version string) string {
	switch version {
	case version1:
		return "rdxu"
	case version2:
		return "rdxuif"
	case version3:
		return "rxuiwe"
	}
	return ""
}

// hasChecksum reports whether value[from:to] is the checksum of the rest.
func hasChecksum(value string, from, to int) bool {
	buffer := scratch.Get()
	defer buffer.Release()
	b := append(buffer.Bytes, value...)
	buffer.Bytes = b
	return to-from == checksumSize && string(appendChecksum(b[:from], b[to:])[from:]) == value[from:to]
}

func decodeHead(words [headFields]string) (r *record.Record, fieldsSize int64, err error) {
	var numbers [4]int64
	for i := range numbers {
		n, err := strconv.ParseInt(words[4+i], 10, 64)
		if err != nil || n < 0 || n > maxCount {
			return nil, 0, corrupt(fmt.Sprintf("field %d is no count", 5+i))
		}
		numbers[i] = n
	}
	flags, reported := strings.CutSuffix(words[2], "!")
	if len(flags) != 2 || !strings.ContainsAny(flags[:1], statesOf(words[0])) || !strings.ContainsAny(flags[1:], "jh") {
		return nil, 0, corrupt("its state or kind is unknown")
	}
	return &record.Record{
		Owner: words[1], State: record.State(flags[0]), Kind: record.Kind(flags[1]), Reported: reported,
		Fingerprint: fromNone(words[3]), Started: time.UnixMilli(numbers[0]), Attempts: int(numbers[1]),
		DoubtRetention: time.Duration(numbers[2]) * time.Millisecond, Host: fromNone(words[8]),
		Provider: record.Provider{Seed: fromNone(words[3])},
	}, numbers[3], nil
}

// Unlisted tells from a value's start alone that it needs no operator.
func Unlisted(start string) bool {
	words := strings.SplitN(start, " ", 3)
	return len(words) == 3 && (statesOf(words[0]) != "" || isSealed(start)) && words[2] != "" && !record.State(words[2][0]).Listed()
}

// OwnerOf returns the owner from a value's start, and the start up to and including its state.
func OwnerOf(start string) (owner, prefix string) {
	_, rest, _ := strings.Cut(start, " ")
	owner, rest, _ = strings.Cut(rest, " ")
	return owner, start[:len(start)-max(len(rest)-1, 0)]
}

func corrupt(why string) error { return fmt.Errorf("%w: %s", record.ErrCorrupt, why) }

func fromNone(word string) string {
	if word == none {
		return ""
	}
	return word
}
