package manual_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/client"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
)

type userKey struct{}

func plainRoutes(mux *http.ServeMux, router chi.Router, store once.Store, auth func(http.Handler) http.Handler, pay http.HandlerFunc) {
	guard := nethttp.Wrap(idempotency.New(store, by.Context(userKey{})))

	mux.Handle("POST /orders/{id}/pay", auth(guard(pay)))  // http.ServeMux
	router.With(auth, guard).Post("/orders/{id}/pay", pay) // chi
}

func plainHandler(charge func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := charge()
		if errors.Is(err, errNotSent) {
			idempotency.AllowRetry(nethttp.Context(r))
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
		if err != nil {
			http.Error(w, "the bank failed", http.StatusBadGateway)
			return
		}
		w.WriteHeader(http.StatusCreated)
	}
}

func payFromGo(url string, askLater func(key string) error) error {
	api := &http.Client{Transport: client.New(http.DefaultTransport)} // only for an API that honours Idempotency-Key

	response, err := api.Post(url, "application/json", strings.NewReader(`{"amount":100}`))
	var unknown *client.UnknownError
	if errors.As(err, &unknown) {
		return askLater(unknown.Key) // it may have happened: send it again only with this key
	}
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusCreated {
		return errors.New(response.Status)
	}
	return nil
}

func TestTheClientPaysOnPlainRoutes(t *testing.T) {
	mux, router := http.NewServeMux(), chi.NewRouter()
	var calls atomic.Int32
	plainRoutes(mux, router, testkit.Embedded(t).Records, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, "ann")))
		})
	}, plainHandler(func() error { return []error{errNotSent, nil, assert.AnError}[(calls.Add(1)-1)%3] }))

	errLater := errors.New("ask later")
	for _, handler := range []http.Handler{mux, router} {
		url := testkit.Serve(t, handler).URL + "/orders/7/pay"
		for _, want := range []error{nil, errLater} {
			assert.Equal(t, want, payFromGo(url, func(string) error { return errLater }))
		}
	}
	assert.EqualValues(t, 6, calls.Load())
}
