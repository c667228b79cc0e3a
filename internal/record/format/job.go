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
