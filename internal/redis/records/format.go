package records

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// A record is one line of fields, then the failure's text, then the payload.
// docs/format.md is the reference; every later release must read what this one wrote.
const (
	version    = "1"
	fieldCount = 10
	none       = "-"

	// maxHead bounds the first line, and is what replace.lua reads.
	maxHead  = 256
	maxCount = 1 << 43 // as milliseconds, it fits a time.Duration
)

var checksums = crc32.MakeTable(crc32.Castagnoli)

// ownerPrefix is how every value written by owner starts.
func ownerPrefix(owner string) string { return version + " " + owner + " " }

// runningPrefix is how the value starts while owner is at work.
func runningPrefix(owner string) string { return version + " " + owner + " " + string(record.Running) }

// buffers hold all but large records, which outgrow them and leave them as they were.
var buffers = sync.Pool{New: func() any { return new(make([]byte, 4<<10)) }}

func encode(r *record.Record) string {
	buffer, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	b := append((*buffer)[:0], version+" "...)
	b = append(append(b, r.Owner...), ' ', byte(r.State), byte(r.Kind))
	if r.Reported {
		b = append(b, '!')
	}
	b = append(append(b, ' '), orNone(r.Fingerprint)...)
	for _, n := range [...]int64{r.Started.UnixMilli(), int64(r.Attempts), r.DoubtRetention.Milliseconds(), int64(len(r.Failure))} {
		b = strconv.AppendInt(append(b, ' '), n, 10)
	}
	b = append(append(append(b, ' '), orNone(r.Host)...), ' ')
	at := len(b)
	b = append(append(append(b, "00000000\n"...), r.Failure...), r.Payload...)
	appendChecksum(b[:at], b[at+8:])
	return string(b)
}

// appendChecksum adds to before the checksum of all that surrounds it.
func appendChecksum(before, after []byte) []byte {
	sum := crc32.Update(crc32.Checksum(before, checksums), checksums, after)
	return hex.AppendEncode(before, []byte{byte(sum >> 24), byte(sum >> 16), byte(sum >> 8), byte(sum)})
}

// decode returns, with an error, a record that has only its Version.
func decode(value string, ttl time.Duration) (*record.Record, error) {
	r, err := parse(value)
	if err != nil {
		return &record.Record{Version: value[:min(len(value), maxHead)]}, err
	}
	r.TTL = ttl
	if ttl < 0 { // somebody took its expiry away
		r.TTL = cmp.Or(r.DoubtRetention, record.DefaultDoubtRetention)
	}
	return r, nil
}

func parse(value string) (*record.Record, error) {
	head, rest, complete := strings.Cut(value, "\n")
	fields := strings.SplitN(head, " ", fieldCount+1)
	if _, err := strconv.ParseUint(fields[0], 10, 16); err == nil && fields[0] != version {
		return nil, record.ErrNewer
	}
	if !complete || len(head) >= maxHead || len(fields) != fieldCount || fields[0] != version {
		return nil, fmt.Errorf("%w: its first line is malformed", record.ErrCorrupt)
	}
	before := head[:len(head)-len(fields[9])]
	if string(appendChecksum([]byte(before), []byte(value[len(head):]))) != head {
		return nil, fmt.Errorf("%w: its checksum is wrong", record.ErrCorrupt)
	}
	var numbers [4]int64
	for i := range numbers {
		n, err := strconv.ParseInt(fields[4+i], 10, 64)
		if err != nil || n < 0 || n > maxCount {
			return nil, fmt.Errorf("%w: field %d is no count", record.ErrCorrupt, 5+i)
		}
		numbers[i] = n
	}
	flags, reported := strings.CutSuffix(fields[2], "!")
	if len(flags) != 2 || !strings.ContainsAny(flags[:1], "rdxu") || !strings.ContainsAny(flags[1:], "jh") || numbers[3] > int64(len(rest)) {
		return nil, fmt.Errorf("%w: its state, kind or length is unknown", record.ErrCorrupt)
	}
	return &record.Record{
		Owner: fields[1], State: record.State(flags[0]), Kind: record.Kind(flags[1]), Reported: reported,
		Fingerprint: fromNone(fields[3]), Started: time.UnixMilli(numbers[0]), Attempts: int(numbers[1]),
		DoubtRetention: time.Duration(numbers[2]) * time.Millisecond, Host: fromNone(fields[8]),
		Failure: rest[:numbers[3]], Payload: rest[numbers[3]:], Version: value[:len(head)+1],
	}, nil
}

// finished tells from a value's start alone that it needs no operator.
func finished(start string) bool {
	fields := strings.SplitN(start, " ", 3)
	return len(fields) == 3 && fields[0] == version &&
		(strings.HasPrefix(fields[2], string(record.Done)) || strings.HasPrefix(fields[2], string(record.Rejected)))
}

func orNone(field string) string {
	if field == "" {
		return none
	}
	return field
}

func fromNone(field string) string {
	if field == none {
		return ""
	}
	return field
}
