package by

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gin-gonic/gin/binding"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
)

// Query reads a query parameter. A form body that gives the name another value is
// refused, since Gin's binding would prefer the body's. So a form body is read, and
// must be within WithMaxBody.
func Query(name string) Key {
	return named("Query", "query parameter", name, func(r *keys.Source, subject string) (string, error) {
		query, err := url.ParseQuery(r.HTTP.URL.RawQuery)
		if err != nil && !query.Has(name) {
			return "", refusal.Invalid(subject, "the query is malformed: "+err.Error())
		}
		if !query.Has(name) || formType(r.HTTP) == "" {
			return keys.Single(subject, query[name])
		}
		form, err := parseForm(r)
		if form == nil {
			return "", err
		}
		return keys.Single(subject, slices.Concat(query[name], form.PostForm[name]))
	})
}

// Form reads a field of a URL-encoded or multipart form. Where Gin's binding would
// take the field from the query, so does Form.
func Form(name string) Key {
	return named("Form", "form field", name, func(r *keys.Source, subject string) (string, error) {
		form, err := parseForm(r)
		if form == nil {
			return "", err
		}
		inBody := form.PostForm[name]
		if err != nil && inBody == nil {
			return "", refusal.Invalid(subject, "the form is malformed: "+err.Error())
		}
		if inBody == nil && defaultBinding(r) != binding.Form {
			return "", nil
		}
		return keys.Single(subject, slices.Concat(inBody, r.HTTP.URL.Query()[name]))
	})
}

// defaultBinding is how ShouldBind would read the request.
func defaultBinding(r *keys.Source) binding.Binding {
	return binding.Default(r.HTTP.Method, r.C.ContentType())
}

// formType returns the body's media type if net/http takes it for a form.
func formType(request *http.Request) string {
	declared := request.Header.Get("Content-Type")
	if strings.HasPrefix(declared, binding.MIMEJSON) { // the usual case needs no parsing
		return ""
	}
	mediaType, _, _ := mime.ParseMediaType(declared)
	hasForm := request.Method == http.MethodPost || request.Method == http.MethodPut || request.Method == http.MethodPatch
	if mediaType == binding.MIMEMultipartPOSTForm || mediaType == binding.MIMEPOSTForm && hasForm {
		return mediaType
	}
	return ""
}

// formWasParsed reports whether earlier code has turned the body into a form.
func formWasParsed(request *http.Request) bool {
	switch formType(request) {
	case binding.MIMEPOSTForm:
		return request.PostForm != nil
	case binding.MIMEMultipartPOSTForm:
		return request.MultipartForm != nil
	}
	return false
}

// parseForm returns a request that has the body's form, parsed by net/http as it
// will be for the handler. With a form, the error is the parser's; without, a refusal.
func parseForm(r *keys.Source) (*http.Request, error) {
	request := r.HTTP
	if formType(request) == "" {
		return &http.Request{}, nil
	}
	if formWasParsed(request) {
		return request, nil
	}
	if r.Form != nil {
		return r.Form, nil
	}
	body, err := r.Text()
	if err != nil {
		return nil, err
	}
	form := &http.Request{Method: request.Method, Header: request.Header, Body: io.NopCloser(bytes.NewReader(body))}
	if err := form.ParseForm(); err != nil {
		return form, err
	}
	// With room for the whole body, no file goes to disk.
	if err := form.ParseMultipartForm(int64(len(body))); err != nil && !errors.Is(err, http.ErrNotMultipart) {
		return form, err
	}
	r.Form = form
	return form, nil
}
