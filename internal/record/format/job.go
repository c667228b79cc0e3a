package format

import "github.com/ginonce/ginonce/internal/record"

// The fields of a job, besides tagName, tagFailure for the latest, and tagText for its result.
const (
	tagInput       = 'i'
	tagTrace       = 'w'
	tagRetention   = 'r'
	tagFailures    = 'c'
	tagEnded       = 'e'
	tagReusable    = 'y'
	tagJobRejected = 'j'
	tagAbort       = 'x' // fields: tagName for the fingerprint, tagText, tagChain, tagCancelled
	tagEarlier     = 'b' // as tagAbort

	tagCancelled = 'c'
)

// The fields of tagPace.
const (
	tagPause         = 'p'
	tagSince         = 's'
	tagWait          = 'w'
	tagLapseCounted  = 'l'
	tagTimedOut      = 't'
	tagFinished      = 'f'
	tagDiscount      = 'c'
	tagDeaths        = 'k'
	tagAwaitingSince = 'a'
)

// The fields of tagRecurrence.
const (
	tagUnique    = 'u'
	tagCooldown  = 'c'
	tagQuiet     = 'q'
	tagLongest   = 'l'
	tagTriggered = 't'
	tagEndedAt   = 'e'
)

func jobFields(j *record.Job) fields {
	b := fields(nil).text(tagName, j.Name).duration(tagRetention, j.Retention).text(tagTrace, j.Trace)
	b = b.number(tagFailures, j.Failures).text(tagFailure, j.LastFailure).flag(tagEnded, j.Ended).flag(tagReusable, j.Reusable).flag(tagJobRejected, j.Rejected)
	if j.Abort != nil {
		b = b.abort(tagAbort, *j.Abort)
	}
	for _, earlier := range j.Earlier {
		b = b.abort(tagEarlier, earlier)
	}
	return b.text(tagInput, j.Input).text(tagText, j.Result)
}

func (b fields) abort(tag byte, a record.Abort) fields {
	return b.nested(tag, fields(nil).text(tagName, a.Fingerprint).text(tagText, a.Cause.Text).text(tagChain, a.Cause.Chain).flag(tagCancelled, a.Cancelled))
}

func (d *decoder) job(rest string) *record.Job {
	var j record.Job
	for rest != "" {
		switch tag, content := d.next(&rest); tag {
		case tagName:
			j.Name = content
		case tagRetention:
			j.Retention = d.duration(content)
		case tagTrace:
			j.Trace = content
		case tagFailures:
			j.Failures = d.number(content)
		case tagFailure:
			j.LastFailure = content
		case tagEnded:
			j.Ended = true
		case tagJobRejected:
			j.Rejected = true
		case tagReusable:
			j.Reusable = true
		case tagAbort:
			j.Abort = new(d.abort(content))
		case tagEarlier:
			j.Earlier = append(j.Earlier, d.abort(content))
		case tagInput:
			j.Input = content
		case tagText:
			j.Result = content
		}
	}
	d.malformed = d.malformed || j.Reusable && j.Abort == nil
	return &j
}

func (d *decoder) abort(rest string) (a record.Abort) {
	for rest != "" {
		switch tag, content := d.next(&rest); tag {
		case tagName:
			a.Fingerprint = content
		case tagText:
			a.Cause.Text = content
		case tagChain:
			a.Cause.Chain = content
		case tagCancelled:
			a.Cancelled = true
		}
	}
	return a
}

func (b fields) pace(p record.Pace) fields {
	if p == (record.Pace{}) {
		return b
	}
	var room [96]byte
	content := fields(room[:0])
	if p.Pause != record.BackingOff {
		content = content.text(tagPause, string(p.Pause))
	}
	content = content.time(tagSince, p.Since).duration(tagWait, p.Wait).flag(tagLapseCounted, p.LapseCounted).flag(tagTimedOut, p.TimedOut)
	content = content.number(tagFinished, p.Finished).number(tagDiscount, p.Discount).number(tagDeaths, p.Deaths)
	return b.nested(tagPace, content.time(tagAwaitingSince, p.AwaitingSince))
}

func (d *decoder) pace(rest string) (p record.Pace) {
	for rest != "" {
		switch tag, content := d.next(&rest); tag {
		case tagPause:
			p.Pause = record.Pause(d.letter(content, "adbs"))
		case tagSince:
			p.Since = d.time(content)
		case tagWait:
			p.Wait = d.duration(content)
		case tagLapseCounted:
			p.LapseCounted = true
		case tagTimedOut:
			p.TimedOut = true
		case tagFinished:
			p.Finished = d.number(content)
		case tagDiscount:
			p.Discount = d.number(content)
		case tagDeaths:
			p.Deaths = d.number(content)
		case tagAwaitingSince:
			p.AwaitingSince = d.time(content)
		}
	}
	return p
}

func (b fields) recurrence(j *record.Job) fields {
	c := j.Recurrence
	if c == nil {
		return b
	}
	var room [96]byte
	content := fields(room[:0]).flag(tagUnique, c.Unique).duration(tagCooldown, c.Cooldown).duration(tagQuiet, c.Quiet).duration(tagLongest, c.Longest)
	return b.nested(tagRecurrence, content.time(tagTriggered, j.Triggered).time(tagEndedAt, j.EndedAt))
}

func (d *decoder) recurrence(j *record.Job, rest string) {
	j.Recurrence = &record.Recurrence{}
	for rest != "" {
		switch tag, content := d.next(&rest); tag {
		case tagUnique:
			j.Recurrence.Unique = true
		case tagCooldown:
			j.Recurrence.Cooldown = d.duration(content)
		case tagQuiet:
			j.Recurrence.Quiet = d.duration(content)
		case tagLongest:
			j.Recurrence.Longest = d.duration(content)
		case tagTriggered:
			j.Triggered = d.time(content)
		case tagEndedAt:
			j.EndedAt = d.time(content)
		}
	}
}
