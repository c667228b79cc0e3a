package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
)

// maxBody is also the most that a guard reads by default.
const maxBody = 10 << 20

var errBodyTooLarge = errors.New("client: the request's body is over 10 MiB, so it was not sent; set GetBody")

// repeatableBody returns the body of the first try, and how to get it again.
func repeatableBody(ctx context.Context, request *http.Request) (io.ReadCloser, func() (io.ReadCloser, error), error) {
	if request.Body == nil || request.Body == http.NoBody {
		return request.Body, nil, nil
	}
	if request.GetBody != nil {
		return request.Body, request.GetBody, nil
	}
	data, err := readBody(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	open := func() io.ReadCloser { return io.NopCloser(bytes.NewReader(data)) }
	return open(), func() (io.ReadCloser, error) { return open(), nil }, nil
}

func readBody(ctx context.Context, request *http.Request) ([]byte, error) {
	closeBody := sync.OnceFunc(func() { _ = request.Body.Close() })
	defer closeBody()
	if request.ContentLength > maxBody {
		return nil, errBodyTooLarge
	}
	defer context.AfterFunc(ctx, closeBody)() // which ends a read from a pipe
	data, err := io.ReadAll(io.LimitReader(request.Body, maxBody+1))
	switch err = cmp.Or(context.Cause(ctx), err); {
	case err != nil:
		return nil, fmt.Errorf("client: reading the request's body: %w", err)
	case len(data) > maxBody:
		return nil, errBodyTooLarge
	case request.ContentLength > 0 && request.ContentLength != int64(len(data)):
		return nil, fmt.Errorf("client: the request's body has %d bytes, but its ContentLength is %d", len(data), request.ContentLength)
	}
	return data, nil
}

// rewound returns a copy for the next try, since the base transport may still be using the last.
func rewound(request *http.Request) (*http.Request, error) {
	next := request.Clone(request.Context())
	if request.GetBody == nil {
		return next, nil
	}
	var err error
	if next.Body, err = request.GetBody(); err != nil {
		return nil, fmt.Errorf("client: GetBody: %w", err)
	}
	return next, nil
}
