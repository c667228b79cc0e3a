package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/shape"
	"github.com/ginonce/ginonce/middleware"
)

// The actions.
const (
	settle = "settle"
	forget = "forget"
	cancel = "cancel"
	retry  = "retry"
)

const maxRequest = 4 << 20

// decision is what an operator says of a record, or of one of its steps.
type decision struct {
	Action   string `json:"action"`
	Step     string `json:"step"`
	Revision string `json:"revision"`
	Reason   string `json:"reason"`

	// A request is settled with an answer; other work, or a step, with a result.
	Status      json.Number     `json:"status"`
	ContentType string          `json:"content_type"`
	Body        string          `json:"body"`
	Result      json.RawMessage `json:"result"`
	// TypeChanged lets the correction of an operator's result have another shape than the stored one.
	TypeChanged bool `json:"type_changed"`

	Confirmed bool `json:"-"`
}

// ResultText is for a form.
func (d decision) ResultText() string { return string(d.Result) }

// Typed is what the operator would have to type again.
func (d decision) Typed() string {
	return strings.TrimSpace(cmp.Or(d.Body, d.ResultText()) + "\n" + d.Reason)
}

// basis returns what of a record the decision rests on, and that as it was read.
func (d decision) basis() (of func(*record.Record) string, reading string) {
	revision, outline, _ := strings.Cut(d.Revision, "-")
	calls, inRetry := strings.CutPrefix(revision, retryMark)
	switch denies := d.Action == forget || d.Action == cancel && d.Step != ""; { // that something has happened
	case !denies:
		return (*record.Record).Progress, outline
	case inRetry:
		return operator.Calls, calls
	}
	return (*record.Record).Revision, revision
}

// retryMark starts a revision that was read during a retry.
const retryMark = "r"

func revisionOf(r *record.Record) string {
	if operator.IsRetried(r) {
		return retryMark + operator.Calls(r) + "-" + r.Progress()
	}
	return r.Revision() + "-" + r.Progress()
}

// Rejects reports whether the decision gives a request an answer that says it was rejected.
func (d decision) Rejects() bool {
	status, _ := strconv.Atoi(string(d.Status)) // what is no status is no rejection
	return middleware.ByStatus(status) == middleware.Rejected
}

// mark is the same for each sending of one decision.
func (d decision) mark() string {
	_, reading := d.basis()
	return record.Fingerprint(digest.Of(reading, d.Action, d.Step, string(d.Status), d.ContentType, d.Body, d.ResultText()))
}

// read takes a request's JSON, or else hands its form to fromForm.
func (x *exchange) read(into any, fromForm func(url.Values)) (ok bool) {
	x.r.Body = http.MaxBytesReader(x.w, x.r.Body, maxRequest)
	var err error
	if x.sentJSON() {
		var body []byte
		body, err = io.ReadAll(x.r.Body)
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		err = cmp.Or(err, checkJSON(string(body)), decoder.Decode(into))
	} else {
		err = x.r.ParseForm()
		fromForm(x.r.Form)
	}
	if err != nil {
		x.fail(http.StatusBadRequest, "The request cannot be read: "+err.Error()+".")
	}
	return err == nil
}

func (x *exchange) readDecision() (d decision, ok bool) {
	d.Confirmed = true
	ok = x.read(&d, func(form url.Values) {
		text := func(name string) string { return strings.ReplaceAll(form.Get(name), "\r\n", "\n") } // as it was typed
		d = decision{
			Action: form.Get("action"), Step: form.Get("step"), Revision: form.Get("revision"), Confirmed: form.Has("confirm"),
			Status: json.Number(strings.TrimSpace(form.Get("status"))), ContentType: strings.TrimSpace(form.Get("content_type")),
			Body: text("body"), Result: []byte(text("result")), TypeChanged: form.Has("type_changed"), Reason: strings.TrimSpace(form.Get("reason")),
		}
	})
	d.Step = cmp.Or(d.Step, x.query.Get("step")) // or a decision on a step would be one on the whole
	return d, ok
}

// validate says why the decision cannot be made on a record that has not changed, if it cannot.
func (d decision) validate(found *record.Record, v view) failure {
	step := v.Step(d.Step)
	switch {
	case v.Unopened, found.Unreadable() && !v.Can(d.Action):
		return failure{Error: sentence(found.ReadErr)}
	case d.Step != "" && step == nil:
		return failure{Error: fmt.Sprintf("This record has no step %q.", d.Step)}
	case d.Step != "" && d.Action == cancel && step.Can(cancel):
		return failure{}
	case d.Step != "" && (d.Action == cancel || d.Action == retry):
		return failure{Error: "Only the whole job can be cancelled or tried now."}
	case d.Action == cancel && v.Job != nil && v.Job.NoCancel != "":
		return failure{Error: v.Job.NoCancel}
	case d.Action == forget && d.Step == "" && v.OpenJob():
		return failure{Error: "A job that has not ended cannot be forgotten."}
	case d.Action == cancel && !v.Can(cancel):
		return failure{Error: "Only a job that has not ended, and is not being undone, can be cancelled."}
	case d.Action == retry && !v.OpenJob():
		return failure{Error: "There is nothing left to try: it has ended, or is no job."}
	case d.Action != settle, step != nil && step.Undoes != "":
		return failure{}
	case step != nil:
		for _, stored := range found.Steps {
			if stored.Name == d.Step {
				return validateResult(stored.Returns.Shape, d.ResultText())
			}
		}
	case v.HTTP:
		return d.validateAnswer()
	case d.TypeChanged && v.Given:
		return validateResult("", d.ResultText())
	}
	return validateResult(found.Returns.Shape, d.ResultText())
}

func (d decision) validateReason() failure {
	if len(d.Reason) > history.MaxText {
		return failure{Field: "reason", Error: fmt.Sprintf("A reason may have %d bytes, and this one has %d.", history.MaxText, len(d.Reason))}
	}
	return failure{}
}

func validateResult(wanted, result string) failure {
	if len(result) > record.MaxStepResult {
		return failure{Field: "result", Error: "A result may have 1 MiB."}
	}
	if err := checkJSON(result); err != nil {
		return failure{Field: "result", Error: "This is not JSON: " + err.Error() + "."}
	}
	if err := shape.CheckExactly(wanted, result); err != nil {
		return failure{Field: "result", Error: sentence(err)}
	}
	return failure{}
}

// knownType has those in common use, and those that say by their form that they are somebody's own.
var knownType = regexp.MustCompile(`^(application/(json|xml|x-[\w.+-]+|vnd\.[\w.+-]+|[\w.-]+\+(json|xml)|yaml|octet-stream|javascript)|text/(plain|html|xml|csv|markdown|event-stream|javascript))$`)

func (d decision) validateAnswer() failure {
	status, _ := strconv.Atoi(string(d.Status))
	mediaType, _, typeErr := mime.ParseMediaType(d.ContentType)
	bodiless := status == http.StatusNoContent || status == http.StatusResetContent || status == http.StatusNotModified
	switch {
	case status < 200 || status > 599:
		return failure{Field: "status", Error: "Give a status from 200 to 599."}
	case (typeErr != nil || !knownType.MatchString(mediaType)) && (d.ContentType != "" || d.Body != ""):
		return failure{Field: "content_type", Error: "Give a known type, such as application/json or text/plain."}
	case bodiless && d.Body != "":
		return failure{Field: "body", Error: "This status cannot have a body."}
	case bodiless:
	case strings.HasSuffix(mediaType, "/json"), strings.HasSuffix(mediaType, "+json"):
		if err := checkJSON(d.Body); err != nil {
			return failure{Field: "body", Error: "This is not JSON: " + err.Error() + "."}
		}
	case strings.HasSuffix(mediaType, "xml"):
		if err := checkXML(d.Body); err != nil {
			return failure{Field: "body", Error: "This is not XML: " + err.Error() + "."}
		}
	}
	return failure{}
}

func checkJSON(text string) error {
	syntax, broken := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage)))
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("it is empty")
	case !utf8.ValidString(text):
		return errors.New("it is not UTF-8")
	case !broken:
		return nil
	}
	before := text[:min(max(int(syntax.Offset)-1, 0), len(text))]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return fmt.Errorf("%w, at line %d, column %d", syntax, strings.Count(before, "\n")+1, utf8.RuneCountInString(line)+1)
}

func checkXML(text string) error {
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	for roots := 0; ; {
		token, err := decoder.Token()
		switch {
		case errors.Is(err, io.EOF) && roots == 0:
			return errors.New("it has no element")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		switch token := token.(type) {
		case xml.CharData:
			if len(bytes.Trim(token, " \t\r\n\ufeff")) > 0 {
				return errors.New("it has text outside its element")
			}
		case xml.StartElement:
			if roots++; roots > 1 {
				return errors.New("it has more than one element at the top")
			}
			if err := decoder.Skip(); err != nil {
				return err
			}
		}
	}
}
