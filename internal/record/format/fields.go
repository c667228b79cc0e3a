package format

import (
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/record"
)

// A field is a tag, its content's length, a colon and its content. One that has its zero value is left out.
const (
	tagFailure  = 'f'
	tagMode     = 'm'
	tagLabel    = 'l'
	tagNote     = 'n' // fields: tagName, tagText
	tagStep     = 's' // fields: tagName, tagState, tagSerial, tagText, tagChain, tagResumable, tagBypassed, tagUndo, tagKeyIndex, tagSpent, tagDoubted
	tagLegacy   = 'o'
	tagSeed     = 'k'
	tagKeyIndex = 'p'
	tagSpent    = 'x'
	tagDoubted  = 'u'
	tagRound    = 'r'
	tagJob      = 'j' // fields: see job.go
	tagAnswer   = 'a'

	tagKeptFor     = 'e'
	tagLastFailure = 'v'
	tagDecision    = 'd'
	tagReturns     = 'g' // also of a step; fields: tagName for the shape, tagGiven, tagFailure for the error of decoding
	tagGiven       = 'o'

	// Servers that do not know these keep them through an operator's decision, as they would not inside a job.
	tagPace       = 'w' // fields: see job.go
	tagRecurrence = 'c' // likewise
	tagTaken      = 't'
	tagHistory    = 'h' // see history.go

	tagName      = 'a'
	tagText      = 't'
	tagState     = 'e'
	tagSerial    = 'c'
	tagResumable = 'y'
	tagUndo      = 'n'
	tagChain     = 'h'
	tagBypassed  = 'b'
	tagHost      = 'w'
	tagRejected  = 'r'
	tagReadOnly  = 'q'
	tagBegan     = 'i'
	tagCall      = 'l' // see history.go
)

type fields []byte

func (b fields) text(tag byte, content string) fields {
	if content == "" {
		return b
	}
	return digest.Append(append(b, tag), content)
}

func (b fields) number(tag byte, n int) fields {
	if n == 0 {
		return b
	}
	return b.text(tag, strconv.Itoa(n))
}

func (b fields) flag(tag byte, set bool) fields {
	if !set {
		return b
	}
	return append(b, tag, '0', ':')
}

func (b fields) nested(tag byte, content fields) fields {
	return digest.Append(append(b, tag), []byte(content))
}

func (b fields) step(s record.Step) fields {
	var room [160]byte
	content := fields(room[:0]).text(tagName, s.Name).text(tagState, string(s.State)).number(tagSerial, s.Serial).text(tagText, s.Result)
	content = content.flag(tagResumable, s.Resumable).number(tagKeyIndex, s.KeyIndex).flag(tagSpent, s.Spent).flag(tagDoubted, s.Doubted)
	if s.Undo != record.Stands {
		content = content.text(tagUndo, string(s.Undo))
	}
	content = content.time(tagBegan, s.Began).call(s.Call).flag(tagRejected, s.Rejected).flag(tagReadOnly, s.ReadOnly)
	return b.nested(tagStep, content.text(tagChain, s.Chain).flag(tagBypassed, s.Bypassed).text(tagHost, s.Host).returns(s.Returns))
}

func (b fields) returns(r record.Returns) fields {
	if r == (record.Returns{}) {
		return b
	}
	var room [128]byte
	return b.nested(tagReturns, fields(room[:0]).text(tagName, r.Shape).flag(tagGiven, r.Given).text(tagFailure, r.DecodeError))
}

func (b fields) duration(tag byte, d time.Duration) fields {
	if d == 0 {
		return b
	}
	var room [20]byte
	return b.nested(tag, strconv.AppendInt(room[:0], d.Milliseconds(), 10))
}

func (b fields) time(tag byte, t time.Time) fields {
	if t.IsZero() {
		return b
	}
	var room [20]byte
	return b.nested(tag, strconv.AppendInt(room[:0], t.UnixMilli(), 10))
}

func (b fields) notes(notes []record.Note) fields {
	for _, note := range notes {
		b = b.nested(tagNote, fields(nil).text(tagName, note.Name).text(tagText, note.Value))
	}
	return b
}

func appendFields(b fields, r *record.Record) fields {
	p := r.Provider
	b = b.text(tagFailure, r.Failure).text(tagLabel, r.Label).flag(tagLegacy, r.Legacy)
	b = b.number(tagKeyIndex, p.KeyIndex).flag(tagSpent, p.Spent).flag(tagDoubted, p.Doubted).number(tagRound, p.Round)
	if p.Seed != r.Fingerprint {
		b = b.nested(tagSeed, fields(p.Seed))
	}
	if r.Mode != record.Plain {
		b = b.text(tagMode, string(r.Mode))
	}
	if r.Job != nil {
		b = b.nested(tagJob, jobFields(r.Job)).pace(r.Job.Pace).recurrence(r.Job)
	}
	for _, version := range r.Taken {
		b = b.text(tagTaken, version)
	}
	b = b.history(r.History)
	b = b.notes(r.Notes).duration(tagKeptFor, r.Retention).text(tagLastFailure, r.LastFailure).text(tagDecision, r.Decision).returns(r.Returns)
	for _, step := range r.Steps {
		b = b.step(step)
	}
	return append(b, r.UnknownFields...)
}

func encodeStep(step record.Step) string { return string(appendChecksum(fields(nil).step(step), nil)) }

// decoder remembers that something was malformed, so that its callers need not.
type decoder struct {
	malformed bool
	places    map[string]int // of the steps, by name
}

// next takes the first field off rest.
func (d *decoder) next(rest *string) (tag byte, content string) {
	tag = (*rest)[0]
	length, after, found := strings.Cut((*rest)[1:], ":")
	size := d.number(length)
	if d.malformed || !found || size > len(after) {
		d.malformed, *rest = true, ""
		return 0, ""
	}
	*rest = after[size:]
	return tag, after[:size]
}

func (d *decoder) number(content string) int {
	n, err := strconv.ParseUint(content, 10, 31)
	d.malformed = d.malformed || err != nil
	return int(n)
}

func (d *decoder) duration(content string) time.Duration {
	millis, err := strconv.ParseUint(content, 10, 43)
	d.malformed = d.malformed || err != nil
	return time.Duration(millis) * time.Millisecond
}

func (d *decoder) time(content string) time.Time {
	return time.UnixMilli(d.duration(content).Milliseconds())
}

func (d *decoder) returns(rest string) (r record.Returns) {
	for rest != "" {
		switch tag, content := d.next(&rest); tag {
		case tagName:
			r.Shape = content
		case tagGiven:
			r.Given = true
		case tagFailure:
			r.DecodeError = content
		}
	}
	return r
}

func (d *decoder) letter(content, allowed string) byte {
	if len(content) != 1 || !strings.Contains(allowed, content) {
		d.malformed = true
		return 0
	}
	return content[0]
}

func decodeFields(r *record.Record, rest, saved string) error {
	var d decoder
	for rest != "" {
		start := rest
		switch tag, content := d.next(&rest); tag {
		case tagFailure:
			r.Failure = content
		case tagMode:
			r.Mode = record.Mode(d.letter(content, "ts"))
		case tagLabel:
			r.Label = content
		case tagNote:
			note := d.step(content) // it has a step's first two tags
			r.Notes = append(r.Notes, record.Note{Name: note.Name, Value: note.Result})
		case tagStep:
			d.addStep(r, content)
		case tagJob:
			r.Job = d.job(content)
		case tagPace:
			if r.Job != nil { // or an earlier release has ended and forgotten it since
				r.Job.Pace = d.pace(content)
			}
		case tagRecurrence:
			if r.Job != nil {
				d.recurrence(r.Job, content)
			}
		case tagTaken:
			r.Taken = append(r.Taken, content)
		case tagHistory:
			r.History = d.history(content)
		case tagAnswer:
			if r.Kind == record.KindHTTP && r.Result == r.Kind.NotKept() { // or an earlier release has settled or forgotten it since
				r.Result = start[len(start)-len(rest)-len(content)-len(record.SealedAnswer) : len(start)-len(rest)]
			}
		case tagKeptFor:
			r.Retention = d.duration(content)
		case tagLastFailure:
			r.LastFailure = content
		case tagDecision:
			r.Decision = content
		case tagReturns:
			r.Returns = d.returns(content)
		case tagLegacy:
			r.Legacy = true
		case tagSeed:
			r.Provider.Seed = content
		case tagKeyIndex:
			r.Provider.KeyIndex = d.number(content)
		case tagSpent:
			r.Provider.Spent = true
		case tagDoubted:
			r.Provider.Doubted = true
		case tagRound:
			r.Provider.Round = d.number(content)
		default:
			r.UnknownFields += start[:len(start)-len(rest)]
		}
	}
	for saved != "" {
		start := saved
		tag, content := d.next(&saved)
		checked := string(appendChecksum([]byte(start[:len(start)-len(saved)]), nil))
		if d.malformed || !strings.HasPrefix(start, checked) {
			return corrupt("a saved step's checksum is wrong")
		}
		saved = saved[checksumSize:]
		if tag == tagStep {
			d.addStep(r, content)
		}
	}
	if d.malformed {
		return corrupt("a field is malformed")
	}
	return nil
}

// addStep keeps the latest save of each step.
func (d *decoder) addStep(r *record.Record, content string) {
	step := d.step(content)
	d.malformed = d.malformed || step.State == 0
	if d.places == nil {
		d.places = map[string]int{}
	}
	at, known := d.places[step.Name]
	if !known {
		d.places[step.Name], r.Steps = len(r.Steps), append(r.Steps, step)
	} else if step.Serial > r.Steps[at].Serial {
		r.Steps[at] = step
	}
}

func (d *decoder) step(rest string) (s record.Step) {
	for rest != "" {
		switch tag, content := d.next(&rest); tag {
		case tagName:
			s.Name = content
		case tagText:
			s.Result = content
		case tagState:
			s.State = record.StepState(d.letter(content, "bdox"))
		case tagSerial:
			s.Serial = d.number(content)
		case tagResumable:
			s.Resumable = true
		case tagUndo:
			s.Undo = record.UndoKind(d.letter(content, "uni"))
		case tagChain:
			s.Chain = content
		case tagHost:
			s.Host = content
		case tagReturns:
			s.Returns = d.returns(content)
		case tagRejected:
			s.Rejected = true
		case tagReadOnly:
			s.ReadOnly = true
		case tagBegan:
			s.Began = d.time(content)
		case tagCall:
			s.Call = d.call(content)
		case tagBypassed:
			s.Bypassed = true
		case tagKeyIndex:
			s.KeyIndex = d.number(content)
		case tagSpent:
			s.Spent = true
		case tagDoubted:
			s.Doubted = true
		}
	}
	if s.State == record.StepOpen && s.Doubted && s.Result != "" { // an earlier release took a rerun that was turned away for evidence
		s.State = record.StepBegun
	}
	return s
}
