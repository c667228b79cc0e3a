package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

const maxRequest = 4 << 20

// decision is what an operator says of a record, or of one of its steps.
type decision struct {
	Action   string `json:"action"` // settle or forget
	Step     string `json:"step"`
	Revision string `json:"revision"`

	// A request is settled with an answer; a job or step with a result.
	Status      json.Number     `json:"status"`
	ContentType string          `json:"content_type"`
	Body        string          `json:"body"`
	Result      json.RawMessage `json:"result"`

	confirmed bool
}

// ResultText is for a form.
func (d decision) ResultText() string { return string(d.Result) }

type recordPage struct {
	view
	Form   decision `json:"-"` // as it was sent, if it is shown again
	Flaw   failure  `json:"-"`
	Notice string   `json:"-"`
}

// read takes a request's JSON, or else hands its form to fromForm.
func (x *exchange) read(into any, fromForm func(url.Values)) (ok bool) {
	x.r.Body = http.MaxBytesReader(x.w, x.r.Body, maxRequest)
	var err error
	if x.sentJSON() {
		decoder := json.NewDecoder(x.r.Body)
		decoder.DisallowUnknownFields()
		err = decoder.Decode(into)
	} else {
		err = x.r.ParseForm()
		fromForm(x.r.Form)
	}
	if err != nil {
		x.fail(http.StatusBadRequest, "The request cannot be read: "+err.Error()+".")
	}
	return err == nil
}

// open reads the record that the address names.
func (x *exchange) open() (p recordPage, err error) {
	id := x.r.URL.Query().Get("id")
	found, err := x.records.Find(x.r.Context(), id)
	if found == nil {
		return p, err
	}
	return recordPage{view: viewOf(id, found), Form: decision{Status: "200", ContentType: "application/json"}}, nil
}

func (x *exchange) show() {
	p, err := x.open()
	notice := x.r.URL.Query().Get("after")
	switch {
	case errors.Is(err, record.ErrNotFound) && notice == "forget":
		x.answer(http.StatusOK, "forgotten", struct{}{})
	case err != nil:
		x.failWith(err, "")
	default:
		p.Notice = notice
		x.answer(http.StatusOK, "record", p)
	}
}

// change checks a decision, has a browser confirm it, and carries it out.
func (x *exchange) change() {
	d, id := decision{confirmed: true}, x.r.URL.Query().Get("id")
	if !x.read(&d, func(form url.Values) {
		text := func(name string) string { return strings.ReplaceAll(form.Get(name), "\r\n", "\n") } // as it was typed
		d = decision{
			Action: form.Get("action"), Step: form.Get("step"), Revision: form.Get("revision"), confirmed: form.Has("confirm"),
			Status: json.Number(strings.TrimSpace(form.Get("status"))), ContentType: form.Get("content_type"), Body: text("body"), Result: []byte(text("result")),
		}
	}) {
		return
	}
	p, err := x.open()
	if errors.Is(err, record.ErrNotFound) || err == nil && d.Revision != "" && d.Revision != p.Revision {
		err = record.ErrChanged
	}
	if err != nil {
		x.failWith(err, id)
		return
	}
	p.Form, p.Flaw = d, d.flaw(p.view)
	switch {
	case p.Flaw.Error != "" && (x.wantsJSON() || p.Flaw.Field == ""):
		x.answer(http.StatusUnprocessableEntity, "error", p.Flaw)
	case p.Flaw.Error != "":
		x.answer(http.StatusUnprocessableEntity, "record", p)
	case x.r.Form.Has("back"):
		x.answer(http.StatusOK, "record", p)
	case !d.confirmed:
		x.answer(http.StatusOK, "confirm", p)
	default:
		x.carryOut(d, p.view)
	}
}

func (d decision) flaw(v view) failure {
	status, _ := strconv.Atoi(string(d.Status))
	mediaType, _, typeErr := mime.ParseMediaType(d.ContentType)
	switch {
	case d.Action != "settle" && d.Action != "forget":
		return failure{Error: `The action must be "settle" or "forget".`}
	case d.Revision == "":
		return failure{Error: "Give the revision of the record as you read it."}
	case d.Action == "forget" && d.Step == "" && v.OpenJob:
		return failure{Error: "A job that has not ended cannot be forgotten."}
	case d.Action == "forget":
	case d.Step != "" || !v.HTTP:
		return jsonFlaw("result", d.Result)
	case status < 200 || status > 599:
		return failure{Field: "status", Error: "Give a status from 200 to 599."}
	case typeErr != nil && (d.ContentType != "" || d.Body != ""):
		return failure{Field: "content_type", Error: "Give a type such as application/json."}
	case d.Body != "" && (status == http.StatusNoContent || status == http.StatusNotModified):
		return failure{Field: "body", Error: "This status cannot have a body."}
	case strings.HasSuffix(mediaType, "json") && status != http.StatusNoContent:
		return jsonFlaw("body", []byte(d.Body))
	}
	return failure{}
}

func jsonFlaw(field string, text []byte) failure {
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return failure{Field: field, Error: "This is not JSON: " + err.Error() + "."}
	}
	return failure{}
}

func (x *exchange) carryOut(d decision, v view) {
	ctx := record.Expecting(context.WithoutCancel(x.r.Context()), v.Key, d.Revision)
	var err error
	switch {
	case d.Action == "forget" && d.Step != "":
		err = once.ForgetStep(ctx, x.store, v.Key, d.Step)
	case d.Action == "forget":
		err = once.Forget(ctx, x.store, v.Key)
	case d.Step != "":
		err = once.SettleStep(ctx, x.store, v.Key, d.Step, d.Result)
	case v.HTTP:
		status, _ := strconv.Atoi(string(d.Status)) // flaw has checked it
		answer := idempotency.Answer{Status: status, Body: []byte(d.Body)}
		if d.ContentType != "" {
			answer.Header = http.Header{"Content-Type": {d.ContentType}}
		}
		err = idempotency.Settle(ctx, x.store, v.Key, answer)
	default:
		err = once.Settle(ctx, x.store, v.Key, d.Result)
	}
	// These lines have no limit. One whose store did not answer may have taken effect.
	if err == nil || errors.Is(err, once.ErrUnavailable) {
		x.records.Logger.InfoContext(ctx, "ginonce: an operator changed a record",
			"who", x.Who, "action", d.Action, "id", v.Key, "step", d.Step, "label", v.Label, "confirmed_by_store", err == nil)
	}
	switch {
	case err != nil:
		x.failWith(err, v.Key)
	case x.wantsJSON():
		x.answer(http.StatusOK, "", map[string]string{"done": d.Action})
	default:
		x.redirect(url.Values{"id": {v.Key}, "after": {d.Action}})
	}
}

// Title is what people know the record by.
func (v view) Title() string {
	if v.HTTP {
		return cmp.Or(v.Label, v.Key)
	}
	return v.Key
}
