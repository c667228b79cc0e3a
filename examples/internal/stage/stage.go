// Package stage has what the examples need besides the library: a database, a
// listener, workers, and a copy of the program that can be killed.
package stage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/gin-gonic/gin"
)

// Main runs a program until it returns or is interrupted.
func Main(name string, run func(context.Context) error) {
	gin.SetMode(gin.ReleaseMode)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

const shutdownGrace = 30 * time.Second

// Listen serves until stop, which waits for the requests under way.
func Listen(addr string, handler http.Handler) (url string, stop func() error, err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", nil, err
	}
	server := &http.Server{Handler: handler, ReadTimeout: 30 * time.Second}
	go func() { _ = server.Serve(listener) }() // it returns at Shutdown
	return "http://" + listener.Addr().String(), func() error {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		return server.Shutdown(ctx)
	}, nil
}

// LocalOperator lets in whoever is at this machine. A real service checks a session here.
func LocalOperator(r *http.Request) (who string, ok bool) {
	isLocal := func(addr string) bool {
		host, _, _ := net.SplitHostPort(addr) // what is no address is not local
		return host == "localhost" || net.ParseIP(host).IsLoopback()
	}
	return "local operator", isLocal(r.RemoteAddr) && isLocal(r.Host) // a foreign name may resolve to this machine
}

// Database is a pool, and the name of its driver, which the program imports.
type Database struct {
	*sql.DB
	Driver string
}

// OpenDatabase takes a postgres:// or mysql:// URL, or the path of an SQLite file.
func OpenDatabase(location string) (Database, error) {
	driver, dsn := "sqlite", location+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)"
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case scheme == "postgres", scheme == "postgresql":
		driver, dsn = "pgx", location
	case scheme == "mysql":
		u, err := url.Parse(location)
		if err != nil {
			return Database{}, errors.New("the database's URL is malformed") // err would show its password
		}
		password, _ := u.User.Password()
		driver, dsn = "mysql", fmt.Sprintf("%s:%s@tcp(%s)%s?%s", u.User.Username(), password, u.Host, u.Path, u.RawQuery)
	case isURL:
		return Database{}, errors.New("the database must be postgres://..., mysql://... or an SQLite file")
	}
	db, err := sql.Open(driver, dsn)
	if err == nil {
		db.SetMaxOpenConns(10)
		db.SetMaxIdleConns(10)
	}
	return Database{db, driver}, err
}

// SQL numbers a statement's parameters if the database wants that.
func (d Database) SQL(statement string) string {
	for n := 1; d.Driver == "pgx" && strings.Contains(statement, "?"); n++ {
		statement = strings.Replace(statement, "?", fmt.Sprint("$", n), 1)
	}
	return statement
}
