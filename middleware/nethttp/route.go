package nethttp

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
)

// What this file derives is part of the stored format: scopes and parameters name records.

var (
	errNoPattern = errors.New("the request has no Pattern; wrap the route's handler, with chi's With and not Use, or give WithScope")
	errSubtree   = errors.New("the request's Pattern is for a whole subtree; wrap each route's handler, end the pattern with {$}, or give WithScope")
	errRepeated  = errors.New("the request's Pattern has two parameters of one name; rename one, or give WithScope")
)

// routeOf returns the route and the parameters that Gin would have found.
func routeOf(r *http.Request) (guard.Wrapped, gin.Params) {
	p, sent := patternOf(r.Pattern), sentURL(r)
	params := p.params(r)
	isRoot := r.Pattern == "/" && path.Clean("/"+r.URL.Path) == "/" // chi's root is no subtree
	if p.err != nil && !isRoot {
		return guard.Wrapped{NoRoute: p.err, Path: keys.PlainPath(sent)}, params
	}
	if sent.Path == r.URL.Path && p.spells(sent.Path, params) {
		return guard.Wrapped{Route: p.route}, params
	}
	plain := unescaped(params) // chi leaves the escapes in, if the URL has a RawPath
	if sent.Path == r.URL.Path && p.spells(sent.Path, plain) {
		return guard.Wrapped{Route: p.route}, plain
	}
	return p.rewritten(sent, params, plain)
}

// sentURL returns a URL with the path that the client sent.
func sentURL(r *http.Request) *url.URL {
	if path, _, _ := strings.Cut(r.RequestURI, "?"); path == r.URL.EscapedPath() {
		return r.URL
	}
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return sent
	}
	return r.URL // no server made this request
}

func unescaped(params gin.Params) gin.Params {
	params = slices.Clone(params)
	for i := range params {
		params[i].Value = unescape(params[i].Value)
	}
	return params
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// pattern is a Request.Pattern of ServeMux or chi.
type pattern struct {
	host     string
	route    string   // as Gin spells it, after the host if there is one
	names    []string // of the parameters
	literals []string // the text before each parameter, and after the last
	hasRest  bool     // the last parameter takes the rest of the path; its value begins with a slash, as in Gin
	err      error    // why it names no route

	mu       sync.Mutex
	prefixes []string // that have a label of their own
}

var patterns sync.Map // by their text, which only the application chooses

func patternOf(text string) *pattern {
	p, known := patterns.Load(text)
	if !known {
		p, _ = patterns.LoadOrStore(text, parsePattern(text))
	}
	return p.(*pattern)
}

func parsePattern(text string) *pattern {
	slash := strings.IndexByte(text, '/')
	if slash < 0 {
		return &pattern{err: errNoPattern}
	}
	host := text[strings.LastIndexAny(text[:slash], " \t")+1 : slash]
	p := &pattern{host: host, route: host}
	if strings.HasSuffix(text, "/") || strings.HasSuffix(text, "*") {
		p.err = errSubtree
	}
	for path := strings.TrimSuffix(text[slash:], "{$}"); ; {
		literal, rest, found := strings.Cut(path, "{")
		literal = unescape(literal)
		p.route += literal
		if !found {
			p.literals = append(p.literals, literal)
			return p
		}
		var name string
		name, path = cutParameter(rest)
		if name, p.hasRest = strings.CutSuffix(name, "..."); p.hasRest {
			p.route, literal = p.route+"*"+name, strings.TrimSuffix(literal, "/")
		} else {
			p.route += ":" + name
		}
		if slices.Contains(p.names, name) { // chi's subrouters allow it, and PathValue has only the last
			p.err = errRepeated
		}
		p.names, p.literals = append(p.names, name), append(p.literals, literal)
	}
}

// cutParameter takes what follows an opening brace. chi's regular expression may have braces of its own.
func cutParameter(text string) (name, rest string) {
	depth := 1
	for i, char := range text {
		switch char {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			name, _, _ = strings.Cut(text[:i], ":")
			return name, text[i+1:]
		}
	}
	return text, ""
}

func (p *pattern) params(r *http.Request) gin.Params {
	params := make(gin.Params, len(p.names))
	for i, name := range p.names {
		params[i] = gin.Param{Key: name, Value: r.PathValue(name)}
	}
	if p.hasRest {
		last := &params[len(params)-1]
		last.Value = "/" + last.Value
	}
	return params
}

// spells reports whether the pattern with these values is path. If so, no part of the path is unaccounted for.
func (p *pattern) spells(path string, params gin.Params) bool {
	for i, literal := range p.literals {
		var found bool
		if path, found = strings.CutPrefix(path, literal); found && i < len(params) {
			path, found = strings.CutPrefix(path, params[i].Value)
		}
		if !found {
			return false
		}
	}
	return path == "" || path == "/" // chi drops a pattern's final slash
}
