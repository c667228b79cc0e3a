package idempotency

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware"
)

// What this file derives is part of the stored format: see the README of internal/record/format.

// RecordID returns the id of a request's record, for [Settle] and the operator's calls of
// package once. The scope is what [WithScope] gave, or else as in "POST /orders/:id". A
// webhook has no caller, and its path parameters follow in the route's order.
func RecordID(scope, caller, key string, params ...string) string {
	return digest.Named("http:", append([]string{scope, caller, key}, params...)...)
}

// identify names the request's record, fingerprints its payload and takes its notes.
func (r *request) identify(key string) error {
	s, w := r.settings, &r.work
	params, err := r.pathParameters()
	if err != nil {
		return err
	}
	caller, payload, err := s.readCallerAndPayload(&r.http.Source)
	if err != nil {
		return err
	}
	w.ID, w.Label, w.Seed = RecordID(r.http.Scope, caller, key), r.http.Label, fingerprint(payload)
	w.Fingerprint, w.Reader, r.caller, r.key = w.Seed, r, caller, key
	s.noteScope(w.Label)

	// Path parameters always count. Format 1 left them out, but for the default fingerprint.
	switch {
	case len(params) == 0:
	case s.webhook:
		w.LegacyID, w.ID = w.ID, RecordID(r.http.Scope, caller, key, params...)
	case s.ownFingerprint:
		w.LegacyFingerprint, w.Fingerprint = w.Fingerprint, fingerprint(payload, params...)
	}
	if r.http.Source.HasBOM {
		r.allowForBOM(key, caller)
	}
	for _, note := range s.notes {
		if value, err := keys.Value(*note.key, &r.http.Source); err == nil { // a note is never a reason to refuse
			w.AddNote(note.name, value)
		}
	}
	r.http.ID, r.http.Shared.Record = w.ID, r
	return nil
}

// noteScope tells the console's search of a scope. Most guards have only one, and so tell it only once.
func (s *settings) noteScope(label string) {
	first := s.firstLabel.Load()
	if first != nil && *first == label {
		return
	}
	s.records.NoteScope(label, false)
	if first == nil {
		s.firstLabel.Store(new(label))
	}
}

// allowForBOM is for a body with a byte order mark, which format 1 compared as bytes.
func (r *request) allowForBOM(key, caller string) {
	s, w := r.settings, &r.work
	asBytes := r.http.Source
	asBytes.KeepBOM, asBytes.Form = true, nil
	v1Caller, payload, err := s.readCallerAndPayload(&asBytes)
	v1Key, keyErr := s.readKey(&asBytes)
	if err != nil || keyErr != nil {
		return // such a request was refused
	}
	w.LegacyFingerprint = fingerprint(payload)
	if v1Key != key || v1Caller != caller {
		w.LegacyID = RecordID(r.http.Scope, v1Caller, v1Key)
	}
}

func (s *settings) readKey(source *keys.Source) (string, error) {
	if s.key == nil {
		return headerKey(source.HTTP.Header)
	}
	return keys.Value(*s.key, source)
}

// keyIsAbsent tells a client that sends no key from one whose header is blank by mistake.
func (s *settings) keyIsAbsent(request *http.Request, err error) bool {
	if s.key == nil {
		return request.Header[keyHeader] == nil
	}
	problem, ok := errors.AsType[*middleware.Problem](err)
	return ok && problem.Code == middleware.KeyMissing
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

// pathParameters returns their values in the order of the route, or of the one in Formerly.
func (r *request) pathParameters() (values []string, err error) {
	params := r.http.Source.C.Params
	if wrapped := r.http.Wrapped; wrapped != nil && r.http.Route == "" {
		if r.settings.originalPath != "" {
			return nil, errors.New("the request has no route whose parameters could be those of Formerly")
		}
		return []string{wrapped.Path}, nil
	}
	if r.http.Route == "" {
		return []string{keys.PlainPath(r.http.Source.HTTP.URL)}, nil // NoRoute takes every path
	}
	if r.settings.originalPath == "" {
		for _, param := range params {
			values = append(values, param.Value)
		}
		return values, nil
	}
	for _, name := range pathParameter.FindAllString(r.settings.originalPath, -1) {
		value, found := params.Get(name[1:])
		if !found {
			return nil, fmt.Errorf("the route lacks the parameter %s of Formerly", name)
		}
		values = append(values, value)
	}
	if len(values) < len(params) {
		return nil, fmt.Errorf("the route has more parameters than %s in Formerly", r.settings.originalPath)
	}
	return values, nil
}

var pathParameter = regexp.MustCompile(`[:*][^/]+`)

// assumeOriginalRoute makes the request look to its keys as if it had come to the route in Formerly.
func (r *request) assumeOriginalRoute() {
	s := r.settings
	if !s.guard.Scoped() {
		r.http.Scope, r.http.Label = s.originalRoute, s.originalRoute
	}
	r.http.Source.Path = pathParameter.ReplaceAllStringFunc(s.originalPath, func(name string) string {
		value := r.http.Source.C.Param(name[1:])
		if name[0] == '*' {
			return strings.TrimPrefix(cmp.Or(plainTail(r.http.Source.HTTP.URL, value), value), "/")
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
