package by

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"

	"github.com/gin-gonic/gin/binding"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
)

const bodySubject = "the body"

// Body reads the whole body by its meaning.
//
// In JSON, member order, spacing, escapes and the Content-Type do not count. But 1, 1.0 and "1" differ, since Gin may
// bind one and reject another. So does the order of names that differ only in case.
//
// In a form, the encoding, the boundary and the order of names do not count. The order of one name's values does, and
// so do a file's name, type and bytes.
//
// Any other body is compared as bytes, and so is JSON or a URL-encoded form that does not parse.
func Body() Key { return Key{keys.New(bodySubject, bodyDigest)} }

// Request reads the path, the query and the body, which may be empty. Escapes and the order of query names do not
// count, except that / and %2F differ in the path. The body is compared as in [Body].
func Request() Key {
	return Key{keys.New("the request", func(r *keys.Source) (string, error) {
		body, err := bodyDigest(r)
		target := r.HTTP.URL
		return digest.Hex(cmp.Or(r.Path, keys.PlainPath(target)), plainQuery(target), body), err
	})}
}

func plainQuery(target *url.URL) string {
	if target.RawQuery == "" {
		return ""
	}
	query, err := url.ParseQuery(target.RawQuery)
	if err != nil {
		return target.RawQuery
	}
	return query.Encode()
}

// bodyDigest returns "" for an empty body.
func bodyDigest(r *keys.Source) (string, error) {
	request := r.HTTP
	if formWasParsed(request) {
		return formDigest(request)
	}
	body, err := r.Body()
	if err != nil || len(body) == 0 {
		return "", err
	}
	text, _ := r.Text() // the body has been read
	if sum, err := jsonDigest(text); sum != "" || err != nil {
		return sum, err
	}
	if formType(request) == "" {
		return digestOf("bytes", body), nil
	}
	form, err := parseForm(r)
	switch {
	case err == nil:
		return formDigest(form)
	case formType(request) == binding.MIMEMultipartPOSTForm:
		return "", refusal.Invalid(bodySubject, "the form is malformed: "+err.Error())
	}
	return digestOf("bytes", body), nil
}

// jsonDigest returns "" unless body is a JSON object or array. Like Gin's JSON
// binding, it does not ask the Content-Type.
func jsonDigest(body []byte) (string, error) {
	if start := bytes.TrimLeft(body, " \t\r\n"); len(start) == 0 || start[0] != '{' && start[0] != '[' {
		return "", nil
	}
	var sum string
	err := scan(body, func(s *scanner) error {
		form, err := s.canonicalValue()
		sum = digestOf("json", form)
		return err
	})
	if err == nil {
		return sum, nil
	}
	if syntax, _ := errors.AsType[syntaxError](err); syntax.pastLimit {
		return "", refusal.Invalid(bodySubject, syntax.cause)
	}
	return "", nil
}

func formDigest(form *http.Request) (string, error) {
	var files map[string][]*multipart.FileHeader
	if form.MultipartForm != nil {
		files = form.MultipartForm.File
	}
	if len(form.PostForm) == 0 && len(files) == 0 {
		return "", nil
	}
	hash := sha256.New()
	writeFields(hash, form.PostForm)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		for _, file := range files[name] {
			sum, err := fileDigest(file)
			if err != nil {
				return "", err
			}
			for _, part := range []string{name, file.Filename, file.Header.Get("Content-Type"), sum} {
				hash.Write(digest.Append(nil, part))
			}
		}
	}
	return "form:" + hex.EncodeToString(hash.Sum(nil)), nil
}

// escapes has url.QueryEscape of each byte.
var escapes = func() (table [256]string) {
	for b := range table {
		table[b] = url.QueryEscape(string([]byte{byte(b)}))
	}
	return table
}()

// writeFields writes the length of fields.Encode(), a colon and that text, without ever having it in memory.
func writeFields(to io.Writer, fields url.Values) {
	names := slices.Sorted(maps.Keys(fields))
	encode := func(emit func(string)) {
		separator := ""
		for _, name := range names {
			for _, value := range fields[name] {
				for _, part := range [][2]string{{separator, name}, {"=", value}} {
					emit(part[0])
					for i := range len(part[1]) {
						emit(escapes[part[1][i]])
					}
				}
				separator = "&"
			}
		}
	}
	size, out := 0, bufio.NewWriterSize(to, 256)
	encode(func(text string) { size += len(text) })
	fmt.Fprint(out, size, ":")
	encode(func(text string) { _, _ = out.WriteString(text) })
	_ = out.Flush() // a hash takes everything
}

func fileDigest(header *multipart.FileHeader) (string, error) {
	file, err := header.Open()
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

func digestOf(kind string, data []byte) string {
	sum := sha256.Sum256(data)
	return string(hex.AppendEncode(append(append(make([]byte, 0, 72), kind...), ':'), sum[:]))
}
