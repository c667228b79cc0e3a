package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/record"
)

// known returns the routes and job names that this server has, and those of unfinished work. It may lack some.
func (x *exchange) known() (p findPage, err error) {
	p.Routes, p.Names = slices.AppendSeq(x.servedRoutes(), maps.Keys(x.records.Scopes())), x.records.WorkedHere()
	backlogs, err := x.records.Backlogs(x.r.Context())
	for _, backlog := range backlogs {
		p.Names = append(p.Names, backlog.Name)
	}
	if err == nil {
		for part := range x.records.Pages(x.r.Context(), "") { // a search must work while a part of the store is away
			for _, e := range part.Entries {
				if e.Kind == record.KindHTTP {
					p.Routes = append(p.Routes, e.Label)
				}
			}
			break // one page bounds the cost
		}
	}
	for _, list := range []*[]string{&p.Routes, &p.Names} {
		*list = slices.Compact(slices.Sorted(slices.Values(append(*list, ""))))[1:]
	}
	return p, err
}

var changingMethods = []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// servedRoutes returns those of the Gin engine that serves the console, if one does. A guard learns its own only from requests.
func (x *exchange) servedRoutes() (routes []string) {
	server, _ := x.r.Context().Value(http.ServerContextKey).(*http.Server)
	if server == nil {
		return nil
	}
	engine, _ := server.Handler.(*gin.Engine)
	if engine == nil {
		return nil
	}
	here, _, _ := strings.Cut(x.r.RequestURI, "?")
	for _, route := range engine.Routes() {
		if _, isConsole := matchPath(route.Path, here); !isConsole && slices.Contains(changingMethods, route.Method) {
			routes = append(routes, route.Method+" "+route.Path)
		}
	}
	return routes
}

// route is a scope, and the path parameters that a webhook's id has.
type route struct {
	scope  string
	params []string
}

// routesFor returns what a typed route may stand for, starting with itself. It may lack its method, have
// values for its parameters, be a whole URL, or be only a part of a known one.
func routesFor(typed string, params, known []string) []route {
	routes := []route{{typed, params}, {strings.TrimSpace(typed), params}}
	methods, path := changingMethods, strings.TrimSpace(typed)
	method, rest, hasMethod := strings.Cut(path, " ")
	if method = strings.ToUpper(method); hasMethod {
		methods, path = []string{method}, strings.TrimSpace(rest)
	}
	if u, err := url.Parse(path); err == nil && strings.HasPrefix(u.Path, "/") {
		path = u.Path
	}
	for _, method := range methods {
		routes = append(routes, route{method + " " + path, params})
	}
	for _, scope := range known {
		itsMethod, pattern, isRoute := strings.Cut(scope, " /")
		values, matches := matchPath("/"+pattern, path)
		switch {
		case !isRoute: // of WithScope, which says nothing of its paths
		case hasMethod && itsMethod != method:
			continue
		case matches:
			routes = append(routes, route{scope, values})
		case !strings.Contains(strings.ToLower(scope), strings.ToLower(path)):
			continue
		}
		routes = append(routes, route{scope, params})
	}
	return routes
}

// matchPath returns the values that a path has for the parameters of one of Gin's patterns.
func matchPath(pattern, path string) (values []string, ok bool) {
	wanted, given := strings.Split(pattern, "/"), strings.Split(path, "/")
	for i, segment := range wanted {
		switch {
		case i >= len(given):
			return nil, false
		case strings.HasPrefix(segment, "*"):
			return append(values, "/"+strings.Join(given[i:], "/")), true
		case strings.HasPrefix(segment, ":"):
			values = append(values, given[i])
		case segment != given[i]:
			return nil, false
		}
	}
	return values, len(wanted) == len(given)
}
