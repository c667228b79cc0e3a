package console

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
)

type recordPage struct {
	view
	Form     decision  `json:"-"` // as it was sent, if it is shown again
	Invalid  failure   `json:"-"`
	Chapters []chapter `json:"-"`
}

// open reads the record that the address names. It returns one that is unreadable without an error.
func (x *exchange) open() (*record.Record, error) {
	found, err := x.records.Find(x.r.Context(), x.query.Get("id"))
	if found != nil {
		return found, nil
	}
	return nil, err
}

func (x *exchange) pageOf(found *record.Record) recordPage {
	p := recordPage{view: viewOf(x.query.Get("id"), found)}
	story := new(found.AfterLapse()).Story() // with a death that no worker has noted yet
	p.History, p.Chapters = entriesOf(story), chaptersOf(story)
	if job := p.Job; job != nil && !job.NextAttempt.IsZero() && job.Wait == 0 && !p.Retrying {
		survey, _ := x.records.SurveyJobs(x.r.Context(), record.Backlog{Name: job.Name}, 0) // without it the page says less
		job.Behind, job.Unserved = survey.Behind, survey.Unserved
	}
	return p
}

func (x *exchange) show() {
	notice := x.takeNotice(x.query.Get("id"))
	found, err := x.open()
	switch {
	case errors.Is(err, record.ErrNotFound) && notice != "":
		x.answerWith(notice, http.StatusOK, "forgotten", struct{}{})
	case err != nil:
		x.failWith(err)
	default:
		x.answerWith(notice, http.StatusOK, "record", x.pageOf(found))
	}
}

type inputPage struct {
	View  view            `json:"-"`
	Input json.RawMessage `json:"input"`
}

// Text is for the page.
func (p inputPage) Text() string {
	var text bytes.Buffer
	_ = json.Indent(&text, p.Input, "", "  ") // only JSON is stored
	return unescaper.Replace(text.String())
}

// unescaper undoes what encoding/json does for HTML's sake, which the template sees to.
var unescaper = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

func (x *exchange) input() {
	id := x.query.Get("id")
	switch found, err := x.open(); {
	case err != nil:
		x.failWith(err)
	case found.Unreadable():
		x.answer(http.StatusUnprocessableEntity, "error", failure{Error: sentence(found.ReadErr), Record: id})
	case !found.HasOpenJob():
		x.answer(http.StatusNotFound, "error", failure{Error: "Only a job that has not ended has its input stored.", Record: id})
	default:
		x.records.Logger.InfoContext(x.r.Context(), "ginonce: an operator read a job's input", "who", x.who, "id", id, "label", found.Label)
		x.answer(http.StatusOK, "input", inputPage{viewOf(id, found), json.RawMessage(found.Job.Input)})
	}
}
