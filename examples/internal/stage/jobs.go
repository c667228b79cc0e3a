package stage

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

// WithStore gives use a temporary SQLite database with the schema, and a store on it. It then closes the store, and last the pool.
func WithStore(ctx context.Context, schema string, opts []sqlstore.Option, use func(*sql.DB, *sqlstore.Store) error) (err error) {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	db, err := OpenDatabase(filepath.Join(dir, "example.db"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}
	store, err := sqlstore.Open(ctx, db.DB, opts...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	return use(db.DB, store)
}

// Work runs the jobs until stop, which waits for the steps under way.
func Work(store once.Store, jobs ...once.AnyJob) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- once.Work(ctx, store, jobs...) }()
	return func() error {
		cancel()
		return <-stopped
	}
}

// Call sends a request with body as JSON, on a connection of its own.
func Call(ctx context.Context, method, url string, body any) (status int, answer string, err error) {
	text, err := json.Marshal(body)
	if err != nil {
		return 0, "", err
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(text))
	if err != nil {
		return 0, "", err
	}
	return send(request)
}

func send(request *http.Request) (status int, answer string, err error) {
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), errors.Join(err, response.Body.Close())
}
