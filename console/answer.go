package console

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"html/template"
	"net/http"
	"strings"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
)

//go:embed assets
var assets embed.FS

var pages = template.Must(template.New("").Funcs(template.FuncMap{
	"span": span, "clock": clock, "since": time.Since, "brief": brief, "words": words, "count": count, "address": address, "part": withPart, "join": strings.Join,
	"tile": func(c record.Condition) any { return tiles[c] },
}).ParseFS(assets, "assets/*.html"))

// frame is what a template gets.
type frame struct {
	Who, Root, Back, Notice string
	Page, Part              any
}

// withPart hands a template one part of a page, such as a row.
func withPart(f frame, part any) frame {
	f.Part = part
	return f
}

func (x *exchange) sentJSON() bool {
	return strings.HasPrefix(x.r.Header.Get("Content-Type"), "application/json")
}

func (x *exchange) wantsJSON() bool {
	return x.sentJSON() || strings.HasPrefix(x.r.Header.Get("Accept"), "application/json")
}

// answer sends data as JSON, or in the named template.
func (x *exchange) answer(status int, page string, data any) { x.answerWith("", status, page, data) }

func (x *exchange) answerWith(notice string, status int, page string, data any) {
	var body bytes.Buffer
	var err error
	if x.wantsJSON() {
		x.w.Header().Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(data)
	} else {
		x.w.Header().Set("Content-Type", "text/html; charset=utf-8")
		if x.r.Method == http.MethodPost { // or going back to it would ask to send the form again
			x.w.Header().Set("Cache-Control", "private, max-age=0")
		}
		err = pages.ExecuteTemplate(&body, page+".html", frame{Who: x.who, Root: x.root, Back: x.back(), Notice: notice, Page: data})
	}
	if err != nil {
		http.Error(x.w, err.Error(), http.StatusInternalServerError)
		return
	}
	x.w.WriteHeader(status)
	_, _ = x.w.Write(bytes.ToValidUTF8(body.Bytes(), []byte("\ufffd"))) // only a client that has left fails this
}

// redirect goes by a relative address, which http.Redirect would resolve without the prefix.
func (x *exchange) redirect(to string) {
	x.w.Header().Set("Location", x.root+to)
	x.w.WriteHeader(http.StatusSeeOther)
}

type failure struct {
	Error string `json:"error"`
	Field string `json:"field,omitempty"`

	Record string    `json:"-"` // the id of one to look at again
	Form   *decision `json:"-"` // whose input must not be lost
	Resend bool      `json:"-"` // that may yet go through
}

func (x *exchange) fail(status int, message string) {
	x.answer(status, "error", failure{Error: message})
}

const (
	notFound    = "There is no record under this id. Check the id. If it is right, the work never ran, had no effect, was forgotten, or its record has expired."
	unavailable = "The store does not answer, or a part of it does not; the server's log says why."
)

// failWith answers with the error of a call that reads.
func (x *exchange) failWith(err error) {
	status, f := failureOf(err)
	x.answer(status, "error", f)
}

// answerFailure gives a browser the page whose form it has sent, so that the input is not lost.
func (x *exchange) answerFailure(status int, page string, data any, f failure) {
	if x.wantsJSON() {
		data = f
	}
	x.answer(status, page, data)
}

func failureOf(err error) (status int, f failure) {
	switch {
	case errors.Is(err, once.ErrNotFound):
		return http.StatusNotFound, failure{Error: notFound}
	case errors.Is(err, once.ErrUnavailable):
		return http.StatusServiceUnavailable, failure{Error: unavailable + " Try again in a moment."}
	}
	return http.StatusInternalServerError, failure{Error: sentence(err)}
}
