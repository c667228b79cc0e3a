// Package console is the operator's page: it lists unfinished work, explains a record, and
// settles or forgets it. Asked with "Accept: application/json", it gives the same as JSON.
package console

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
)

//go:embed assets
var assets embed.FS

var pages = template.Must(template.New("").Funcs(template.FuncMap{"span": span, "words": words}).ParseFS(assets, "assets/*.html"))

const policy = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

type console struct {
	store     once.Store
	records   *record.Store
	authorize func(*http.Request) (who string, ok bool)
	origins   http.CrossOriginProtection
}

// New returns the console of a store. It works under any prefix that [http.StripPrefix] removes:
//
//	r.Any("/ops/*page", gin.WrapH(http.StripPrefix("/ops", console.New(store, authorize))))
//
// Every request is put to authorize, and gets 403 unless that says ok. Each change is logged
// with who. Stored answers and results are never shown. New panics if an argument is nil.
func New(store once.Store, authorize func(*http.Request) (who string, ok bool)) http.Handler {
	if record.Of(store) == nil || authorize == nil {
		panic("console: the store or authorize is nil")
	}
	return &console{store: store, records: record.Of(store), authorize: authorize}
}

// exchange is one request of an operator's, and its answer.
type exchange struct {
	*console
	w http.ResponseWriter
	r *http.Request

	Who  string
	Root string // the console's root, relative to the request's address
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Frame-Options": "DENY", "Cache-Control": "no-store",
		"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	who, ok := c.authorize(r)
	if !ok {
		http.Error(w, "You may not use this console.", http.StatusForbidden)
		return
	}
	page := strings.TrimPrefix(r.URL.Path, "/")
	x := &exchange{console: c, w: w, r: r, Who: who, Root: rootOf(r, page)}
	if c.origins.Check(r) != nil {
		x.fail(http.StatusForbidden, "This request came from another site, so nothing was changed.")
		return
	}
	route, known := routes[page]
	switch {
	case !known:
		x.fail(http.StatusNotFound, "There is no such page.")
	case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		x.fail(http.StatusMethodNotAllowed, "This address takes only "+route.method+".")
	default:
		route.serve(x)
	}
}

var routes = map[string]struct {
	method string
	serve  func(*exchange)
}{
	"":          {http.MethodGet, (*exchange).list},
	"record":    {http.MethodGet, (*exchange).show},
	"find":      {http.MethodPost, (*exchange).find}, // a customer's key stays out of addresses, and so out of logs
	"change":    {http.MethodPost, (*exchange).change},
	"style.css": {http.MethodGet, func(x *exchange) { http.ServeFileFS(x.w, x.r, assets, "assets/style.css") }},
}

// rootOf needs no prefix, so it holds behind a proxy that adds one.
func rootOf(r *http.Request, page string) string {
	if asked, err := url.ParseRequestURI(r.RequestURI); err == nil && page == "" && !strings.HasSuffix(asked.Path, "/") {
		return "./" + path.Base(asked.EscapedPath()) + "/"
	}
	return "./" + strings.Repeat("../", strings.Count(page, "/"))
}

func (x *exchange) sentJSON() bool {
	return strings.HasPrefix(x.r.Header.Get("Content-Type"), "application/json")
}

func (x *exchange) wantsJSON() bool {
	return x.sentJSON() || strings.HasPrefix(x.r.Header.Get("Accept"), "application/json")
}

// answer sends data as JSON, or in the named template.
func (x *exchange) answer(status int, page string, data any) {
	var body bytes.Buffer
	var err error
	if x.wantsJSON() {
		x.w.Header().Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(data)
	} else {
		x.w.Header().Set("Content-Type", "text/html; charset=utf-8")
		err = pages.ExecuteTemplate(&body, page+".html", map[string]any{"Who": x.Who, "Root": x.Root, "Page": data})
	}
	if err != nil {
		http.Error(x.w, err.Error(), http.StatusInternalServerError)
		return
	}
	x.w.WriteHeader(status)
	_, _ = x.w.Write(bytes.ToValidUTF8(body.Bytes(), []byte("\ufffd"))) // only a client that has left fails this
}

type failure struct {
	Error string `json:"error"`
	Field string `json:"field,omitempty"`
	// Record is the id of one to look at again.
	Record string `json:"-"`
}

func (x *exchange) fail(status int, message string) {
	x.answer(status, "error", failure{Error: message})
}

// failWith words the error of a call about the record under id.
func (x *exchange) failWith(err error, id string) {
	status, f := http.StatusConflict, failure{Record: id}
	switch {
	case errors.Is(err, once.ErrChanged):
		f.Error = "This record has changed since you opened it: a retry or another operator got there first. Nothing was changed."
	case errors.Is(err, once.ErrInProgress):
		f.Error = "A server is working on this record right now. Nothing was changed."
	case errors.Is(err, once.ErrSettled):
		f.Error = "This already has a result. Nothing was changed."
	case errors.Is(err, once.ErrNotFound):
		status, f = http.StatusNotFound, failure{Error: "There is no such record or step. It never ran, had no effect, was forgotten, or has expired."}
	case errors.Is(err, once.ErrUnavailable):
		status, f.Error = http.StatusServiceUnavailable, "The store does not answer; the server's log says why. Try again in a moment."
	default:
		status, f.Error = http.StatusUnprocessableEntity, "That cannot be done: "+err.Error()+"."
	}
	x.answer(status, "error", f)
}

// redirect goes by a relative address, which http.Redirect would resolve without the prefix.
func (x *exchange) redirect(query url.Values) {
	x.w.Header().Set("Location", x.Root+"record?"+query.Encode())
	x.w.WriteHeader(http.StatusSeeOther)
}
