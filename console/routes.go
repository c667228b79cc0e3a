package console

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// known is what a search can try. It may lack some.
type known struct {
	Routes []string `json:"routes"`
	Names  []string `json:"job_names"`
	// aliases are the Routes that WithScope or Formerly has named, and that say nothing of the paths which clients call.
	aliases []string
}

// knownHere returns the routes and job names that this server has.
func (x *exchange) knownHere() known {
	k := known{Routes: x.servedRoutes(), Names: runner.JobNames()}
	for scope, alias := range x.records.Scopes() {
		if k.Routes = append(k.Routes, scope); alias {
			k.aliases = append(k.aliases, scope)
		}
	}
	return k
}

// known adds those of unfinished work. With an error it returns what it could read.
func (x *exchange) known() (known, error) {
	k := x.knownHere()
	backlogs, err := x.records.Backlogs(x.r.Context())
	for _, backlog := range backlogs {
		k.Names = append(k.Names, backlog.Name)
	}
	if err == nil {
		for part := range x.records.Pages(x.r.Context(), "") { // a search must work while a part of the store is away
			for _, e := range part.Entries {
				if e.Kind != record.KindHTTP {
					continue
				}
				if k.Routes = append(k.Routes, e.Label); !strings.Contains(e.Label, " /") {
					k.aliases = append(k.aliases, e.Label)
				}
			}
			break // one page bounds the cost
		}
	}
	for _, list := range []*[]string{&k.Routes, &k.Names, &k.aliases} {
		*list = slices.Compact(slices.Sorted(slices.Values(append(*list, ""))))[1:]
	}
	return k, err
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

// routesFor returns what a typed route may stand for, starting with itself.
func (k known) routesFor(typed string, params []string) []route {
	routes := []route{{typed, params}, {strings.TrimSpace(typed), params}}
	method, path := splitRoute(typed)
	for _, each := range changingMethods {
		routes = append(routes, route{cmp.Or(method, each) + " " + path, params})
	}
	fitting := k.fitting(typed, params)
	routes = append(routes, fitting...)
	for _, alias := range k.aliases {
		routes = append(routes, route{alias, params})
		for _, fit := range fitting {
			routes = append(routes, route{alias, fit.params})
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(routes, func(r route) (again bool) {
		text := fmt.Sprintf("%q", r)
		again, seen[text] = seen[text], true
		return again
	})
}

// fitting returns the known routes that a typed one fits. It may lack its method, have values for its parameters, be a
// whole URL, or be only a part of a known one.
func (k known) fitting(typed string, params []string) (routes []route) {
	method, path := splitRoute(typed)
	for _, scope := range k.Routes {
		itsMethod, pattern, _ := strings.Cut(scope, " ")
		values, matches := matchPath(pattern, path)
		switch {
		case scope == strings.TrimSpace(typed):
		case method != "" && itsMethod != method:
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

// splitRoute returns an empty method if none was typed.
func splitRoute(typed string) (method, path string) {
	path = strings.TrimSpace(typed)
	if first, rest, hasMethod := strings.Cut(path, " "); hasMethod {
		method, path = strings.ToUpper(first), strings.TrimSpace(rest)
	}
	if u, err := url.Parse(path); err == nil && strings.HasPrefix(u.Path, "/") {
		path = u.Path
	}
	return method, path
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
