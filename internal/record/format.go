package record

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/ginonce/ginonce/internal/lease"
)

// A record is one line of fields, then the failure's text, then the payload.
// docs/format.md is the reference; every later release must read what this one wrote.
const (
	version    = "1"
	fieldCount = 10
	none       = "-"

	// maxHead bounds the first line, and is what replace.lua reads.
	maxHead    = 256
	maxHost    = 48
	maxFailure = 1024
	maxCount   = 1 << 43 // as milliseconds, it fits a time.Duration
)

var (
	// ErrCorrupt means that a record is damaged, or is not what its reader wants.
	ErrCorrupt = errors.New("the record is unreadable")
	// ErrNewer is the ErrCorrupt of a record that a later release wrote.
	ErrNewer = fmt.Errorf("%w: it has an unknown format version", ErrCorrupt)

	checksums = crc32.MakeTable(crc32.Castagnoli)
	thisHost  = hostName()
)

// Kind says what a payload is.
type Kind byte

// The kinds of record.
const (
	Job  Kind = 'j'
	HTTP Kind = 'h'
)

// NotKept is the payload of a request whose answer cannot be replayed. A job's is empty.
const NotKept = "-"

// State is how far the work has come.
type State byte

// The states of a record. One that is Running is in doubt once its lease has lapsed.
const (
	Running  State = 'r'
	Done     State = 'd'
	Rejected State = 'x' // done for this fingerprint, free for any other
	InDoubt  State = 'u'
)

// Record is what Redis holds under one id.
type Record struct {
	Owner       string
	State       State
	Kind        Kind
	Reported    bool // its lapse has been logged
	Fingerprint string
	Started     time.Time
	Attempts    int
	// Afterlife is how long a running record outlives its lease. The lease lasts
	// while the key has more than this to live, so it goes by Redis's clock.
	Afterlife time.Duration
	Host      string
	Failure   string
	Payload   string

	TTL  time.Duration // not stored: the key's, when it was read
	head string        // the first line as read, which names this very value
}

// Lapsed reports whether the record's owner has stopped renewing it.
func (r *Record) Lapsed() bool { return r.State == Running && r.TTL <= r.Afterlife }

// Doubtful reports whether nobody is at work and nobody knows how the work ended.
func (r *Record) Doubtful() bool { return r.State == InDoubt || r.Lapsed() }

// Cause says why the record is, or was, in doubt.
func (r *Record) Cause() string {
	if r.Failure == "" && r.Lapsed() {
		return "its process died or stalled, and its lease ran out"
	}
	return r.Failure
}

// Fingerprint turns a digest into a record's field.
func Fingerprint(digest [16]byte) string { return base64.RawURLEncoding.EncodeToString(digest[:]) }

func newOwner() string { return Fingerprint(lease.NewOwner()) }

// ownerPrefix is how every value written by owner starts.
func ownerPrefix(owner string) string { return version + " " + owner + " " }

// runningPrefix is how the value starts while owner is at work.
func runningPrefix(owner string) string { return version + " " + owner + " " + string(Running) }

// buffers hold all but large records, which outgrow them and leave them as they were.
var buffers = sync.Pool{New: func() any { return new(make([]byte, 4<<10)) }}

func (r *Record) encode() string {
	buffer, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	b := append((*buffer)[:0], version+" "...)
	b = append(append(b, r.Owner...), ' ', byte(r.State), byte(r.Kind))
	if r.Reported {
		b = append(b, '!')
	}
	b = append(append(b, ' '), orNone(r.Fingerprint)...)
	for _, n := range [...]int64{r.Started.UnixMilli(), int64(r.Attempts), r.Afterlife.Milliseconds(), int64(len(r.Failure))} {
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

func decode(value string, ttl time.Duration) (*Record, error) {
	head, rest, complete := strings.Cut(value, "\n")
	fields := strings.SplitN(head, " ", fieldCount+1)
	if _, err := strconv.ParseUint(fields[0], 10, 16); err == nil && fields[0] != version {
		return nil, ErrNewer
	}
	if !complete || len(head) >= maxHead || len(fields) != fieldCount || fields[0] != version {
		return nil, fmt.Errorf("%w: its first line is malformed", ErrCorrupt)
	}
	before := head[:len(head)-len(fields[9])]
	if string(appendChecksum([]byte(before), []byte(value[len(head):]))) != head {
		return nil, fmt.Errorf("%w: its checksum is wrong", ErrCorrupt)
	}
	var numbers [4]int64
	for i := range numbers {
		n, err := strconv.ParseInt(fields[4+i], 10, 64)
		if err != nil || n < 0 || n > maxCount {
			return nil, fmt.Errorf("%w: field %d is no count", ErrCorrupt, 5+i)
		}
		numbers[i] = n
	}
	flags, reported := strings.CutSuffix(fields[2], "!")
	if len(flags) != 2 || !strings.ContainsAny(flags[:1], "rdxu") || !strings.ContainsAny(flags[1:], "jh") || numbers[3] > int64(len(rest)) {
		return nil, fmt.Errorf("%w: its state, kind or length is unknown", ErrCorrupt)
	}
	return &Record{
		Owner: fields[1], State: State(flags[0]), Kind: Kind(flags[1]), Reported: reported,
		Fingerprint: fromNone(fields[3]), Started: time.UnixMilli(numbers[0]), Attempts: int(numbers[1]),
		Afterlife: time.Duration(numbers[2]) * time.Millisecond, Host: fromNone(fields[8]),
		Failure: rest[:numbers[3]], Payload: rest[numbers[3]:], TTL: ttl, head: value[:len(head)+1],
	}, nil
}

// finished tells from a value's start alone that it needs no operator.
func finished(start string) bool {
	fields := strings.SplitN(start, " ", 3)
	return len(fields) == 3 && fields[0] == version &&
		(strings.HasPrefix(fields[2], string(Done)) || strings.HasPrefix(fields[2], string(Rejected)))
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

func clip(text string, size int) string { return strings.ToValidUTF8(text[:min(len(text), size)], "") }

func hostName() string {
	name, _ := os.Hostname() // an unknown host is stored as none
	return clip(strings.Join(strings.FieldsFunc(name, unicode.IsSpace), "_"), maxHost)
}
