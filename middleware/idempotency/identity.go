package idempotency

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/record"
)

// What this file derives is part of the stored format: see docs/format.md.

// RecordID returns the id of a request's record, for [Settle] and the operator's calls of
// package once. The scope is what [WithScope] gave, or else as in "POST /orders/:id". A
// webhook has no caller, and its path parameters follow in the route's order.
func RecordID(scope, caller, key string, params ...string) string {
	return digest.Named("http:", append([]string{scope, caller, key}, params...)...)
}

// identify names the request's record, and fingerprints its payload.
func (r *request) identify(key string) error {
	s, w := r.settings, &r.work
	params, err := r.pathParameters()
	if err != nil {
		return err
	}
	caller, payload, err := s.readCallerAndPayload(&r.Source)
	if err != nil {
		return err
	}
	w.ID, w.Label, w.Seed = RecordID(r.Scope, caller, key), r.Label, fingerprint(payload)
	w.Fingerprint = w.Seed

	// Path parameters always count. Format 1 left them out, but for the default fingerprint.
	switch {
	case len(params) == 0:
	case s.webhook:
		w.FormerID, w.ID = w.ID, RecordID(r.Scope, caller, key, params...)
	case s.ownFingerprint:
		w.FormerFingerprint, w.Fingerprint = w.Fingerprint, fingerprint(payload, params...)
	}
	if r.Marked {
		r.allowForMark(key, caller)
	}
	r.ID, r.Record = w.ID, r
	return nil
}

// allowForMark is for a body with a byte order mark, which format 1 compared as bytes.
func (r *request) allowForMark(key, caller string) {
	s, w := r.settings, &r.work
	asBytes := r.Source
	asBytes.KeepMark, asBytes.Form = true, nil
	formerCaller, payload, err := s.readCallerAndPayload(&asBytes)
	formerKey, keyErr := s.readKey(&asBytes)
	if err != nil || keyErr != nil {
		return // such a request was refused
	}
	w.FormerFingerprint = fingerprint(payload)
	if formerKey != key || formerCaller != caller {
		w.FormerID = RecordID(r.Scope, formerCaller, formerKey)
	}
}

func (s *settings) readKey(source *keys.Source) (string, error) {
	if s.key == nil {
		return headerKey(source.HTTP.Header)
	}
	return keys.Value(*s.key, source)
}

func (s *settings) readCallerAndPayload(source *keys.Source) (caller, payload string, err error) {
	if s.caller != nil {
		caller, err = keys.Value(*s.caller, source)
	}
	if s.fingerprint != nil && err == nil {
		payload, err = keys.Value(*s.fingerprint, source)
	}
	return caller, payload, err
}

func fingerprint(payload string, params ...string) string {
	if payload == "" {
		return ""
	}
	return record.Fingerprint(digest.Of(append([]string{"http", payload}, params...)...))
}

// pathParameters returns their values in the order of the route, or of the former one.
func (r *request) pathParameters() (values []string, err error) {
	params := r.C.Params
	if r.C.FullPath() == "" {
		return []string{keys.PlainPath(r.HTTP.URL)}, nil // NoRoute takes every path
	}
	if r.settings.formerPath == "" {
		for _, param := range params {
			values = append(values, param.Value)
		}
		return values, nil
	}
	for _, name := range pathParameter.FindAllString(r.settings.formerPath, -1) {
		value, found := params.Get(name[1:])
		if !found {
			return nil, fmt.Errorf("the route lacks the parameter %s of Formerly", name)
		}
		values = append(values, value)
	}
	if len(values) < len(params) {
		return nil, fmt.Errorf("the route has more parameters than %s in Formerly", r.settings.formerPath)
	}
	return values, nil
}

var pathParameter = regexp.MustCompile(`[:*][^/]+`)

// assumeFormerRoute makes the request look to its keys as if it had come to the former route.
func (r *request) assumeFormerRoute() {
	s := r.settings
	if !s.Scoped() {
		r.Scope, r.Label = s.formerRoute, s.formerRoute
	}
	r.Path = pathParameter.ReplaceAllStringFunc(s.formerPath, func(name string) string {
		value := r.C.Param(name[1:])
		if name[0] == '*' {
			return strings.TrimPrefix(cmp.Or(plainTail(r.HTTP.URL, value), value), "/")
		}
		return keys.PlainSegment(value)
	})
}

// plainTail returns the end of a keys.PlainPath that a wildcard's value came from, with its escaped slashes.
func plainTail(target *url.URL, value string) string {
	path := keys.PlainPath(target)
	for at := 0; at < len(path) && at <= len(path)-len(value) && at < maxRouteLength; at++ {
		if path[at] != '/' {
			continue
		}
		if tail, _ := url.PathUnescape(path[at:]); tail == value {
			return path[at:]
		}
	}
	return ""
}

// maxRouteLength bounds how far into a path a wildcard is looked for.
const maxRouteLength = 1024
