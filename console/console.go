package console

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/runner"
)

const policy = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

type console struct {
	store     once.Store
	records   operator.Store
	authorize func(*http.Request) (who string, ok bool)
	origins   http.CrossOriginProtection
}

// New returns the console of a store. It works under any prefix that [http.StripPrefix] removes:
//
//	r.Any("/ops/*page", gin.WrapH(http.StripPrefix("/ops", console.New(store, authorize))))
//
// Every request is put to authorize, and gets 403 unless that says ok. Each change is logged with who. Stored
// answers and results are never shown, but for an operator's own that the work cannot read. A job's input is shown
// when it is asked for, which is logged too. New panics if an argument is nil.
func New(store once.Store, authorize func(*http.Request) (who string, ok bool)) http.Handler {
	if runner.Of(store) == nil || authorize == nil {
		panic("console: the store or authorize is nil")
	}
	return &console{store: store, records: operator.On(runner.Of(store)), authorize: authorize}
}

// exchange is one request of an operator's, and its answer.
type exchange struct {
	*console
	w     http.ResponseWriter
	r     *http.Request
	query url.Values

	who  string
	root string // the console's root, relative to the request's address
}

type methods map[string]func(*exchange)

var addresses = map[string]methods{
	"":          {http.MethodGet: (*exchange).list},
	"jobs":      {http.MethodGet: (*exchange).jobs},
	"record":    {http.MethodGet: (*exchange).show},
	"input":     {http.MethodGet: (*exchange).input},
	"find":      {http.MethodGet: (*exchange).searchForms, http.MethodPost: (*exchange).find}, // a customer's key stays out of addresses, and so out of logs
	"change":    {http.MethodPost: (*exchange).change},
	"retry":     {http.MethodPost: (*exchange).retryAll},
	"style.css": {http.MethodGet: func(x *exchange) { http.ServeFileFS(x.w, x.r, assets, "assets/style.css") }},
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
	page, method := strings.TrimPrefix(r.URL.Path, "/"), r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	x := &exchange{console: c, w: w, r: r, query: r.URL.Query(), who: who, root: rootOf(r, page)}
	switch takes := addresses[page]; {
	case c.origins.Check(r) != nil:
		x.fail(http.StatusForbidden, "This request came from another site, so nothing was changed.")
	case takes == nil:
		x.fail(http.StatusNotFound, "There is no such page.")
	case takes[method] == nil:
		allowed := strings.Join(slices.Sorted(maps.Keys(takes)), ", ")
		w.Header().Set("Allow", allowed)
		x.answer(http.StatusMethodNotAllowed, "error", failure{Error: "This address takes only " + allowed + ".", Record: x.query.Get("id")})
	default:
		takes[method](x)
	}
}

// rootOf needs no prefix, so it holds behind a proxy that adds one.
func rootOf(r *http.Request, page string) string {
	if asked, err := url.ParseRequestURI(r.RequestURI); err == nil && page == "" && !strings.HasSuffix(asked.Path, "/") {
		return "./" + path.Base(asked.EscapedPath()) + "/"
	}
	return "./" + strings.Repeat("../", strings.Count(page, "/"))
}

// address returns a page's, relative to the root. It takes names and values, and leaves out the empty ones.
func address(page string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return strings.TrimSuffix(page+"?"+query.Encode(), "?")
}

// back returns the address of the list that the operator has come from. Any address but a list's gives the root.
func (x *exchange) back() string {
	_, query, _ := strings.Cut(x.query.Get("back"), "?")
	values, _ := url.ParseQuery(query) // it keeps what it can read
	return strings.TrimSuffix("?"+values.Encode(), "?")
}
