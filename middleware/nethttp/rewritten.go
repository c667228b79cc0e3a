package nethttp

import (
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
)

// What this file derives is part of the stored format, as in route.go.

// maxLabelledPrefixes bounds a pattern's labels, since middleware may strip a prefix that clients choose.
const maxLabelledPrefixes = 16

// rewritten is routeOf for a request whose path was changed before it was routed.
func (p *pattern) rewritten(sent *url.URL, params, plain gin.Params) (guard.Wrapped, gin.Params) {
	w := guard.Wrapped{Route: p.route, Path: keys.PlainPath(sent)}
	for _, values := range []gin.Params{params, plain} {
		if prefix, found := prefixBefore(p.fill(values), sent.Path); found {
			w.Route = p.host + prefix + strings.TrimPrefix(p.route, p.host) // the same pattern may serve under another prefix
			if prefix != "" && !p.labels(prefix) {
				w.Label = p.route
			}
			return w, values
		}
	}
	w.ByPath = true
	return w, params
}

// fill returns the path that the pattern spells with these values.
func (p *pattern) fill(params gin.Params) string {
	var filled strings.Builder
	for i, literal := range p.literals {
		filled.WriteString(literal)
		if i < len(params) {
			filled.WriteString(params[i].Value)
		}
	}
	return filled.String()
}

// prefixBefore returns what precedes routed in the path that was sent. It allows for what routers ignore:
// a final slash, an extension such as .json, and all that path.Clean removes.
func prefixBefore(routed, sent string) (prefix string, found bool) {
	routed = strings.TrimRight(routed, "/")
	for _, whole := range []string{strings.TrimRight(sent, "/"), path.Clean(sent)} {
		for _, candidate := range []string{whole, strings.TrimSuffix(whole, path.Ext(whole))} {
			if prefix, found = strings.CutSuffix(candidate, routed); found {
				return strings.TrimSuffix(path.Clean("/"+prefix), "/"), true
			}
		}
	}
	return "", false
}

// labels reports whether prefix is among the first that the pattern was seen under.
func (p *pattern) labels(prefix string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.prefixes) < maxLabelledPrefixes && !slices.Contains(p.prefixes, prefix) {
		p.prefixes = append(p.prefixes, strings.Clone(prefix))
	}
	return slices.Contains(p.prefixes, prefix)
}
