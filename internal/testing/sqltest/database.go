package sqltest

import (
	"crypto/rand"
	"database/sql"
	"io"
	"log"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/sqlstore"
)

func init() { _ = mysql.SetLogger(log.New(io.Discard, "", 0)) } // broken connections are the point here

// Database is an empty database, and the way to it.
type Database struct {
	Dialect     sqlstore.Dialect
	Driver, DSN string
	Server      *Server // nil for SQLite
}

// NewSQLite returns a file, with the given options of the driver.
func NewSQLite(t redistest.T, options string) Database {
	return Database{Dialect: sqlstore.SQLite, Driver: "sqlite", DSN: filepath.Join(t.TempDir(), "test.db") + options}
}

// NewDatabase creates one. On PostgreSQL it is a user's schema, which costs far less.
func (s *Server) NewDatabase(t redistest.T) Database {
	name := "t" + strings.ToLower(rand.Text())
	d := Database{Dialect: sqlstore.MySQL, Driver: s.driver, DSN: s.dsn(s.Addr, name), Server: s}
	create := "CREATE DATABASE " + name
	if s.driver == "pgx" {
		d.Dialect, d.DSN = sqlstore.PostgreSQL, strings.Replace(s.dsn(s.Addr, ""), "postgres@", name+"@", 1)
		create = "CREATE USER " + name + " SUPERUSER; CREATE SCHEMA AUTHORIZATION " + name
	}
	if s.bounces {
		d.DSN, create = s.dsn(s.Addr, name), "CREATE DATABASE "+name
	}
	if err := s.exec(create); err != nil {
		t.Fatalf("%v", err)
	}
	return d
}

// Via returns the database as it is reached at another address, such as a proxy's.
func (d Database) Via(addr string) Database {
	d.DSN = strings.Replace(d.DSN, d.Server.Addr, addr, 1)
	return d
}

// Connect returns a pool of the given size, or with 0 an unlimited one, which is closed at the end.
func (d Database) Connect(t redistest.T, size int) *sql.DB {
	if d.Driver == Pgxpool {
		return d.borrow(t, size)
	}
	db, err := sql.Open(d.Driver, d.DSN)
	if err != nil {
		t.Fatalf("%v", err)
	}
	if size > 0 {
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// SQL numbers a statement's parameters if the dialect wants that.
func (d Database) SQL(statement string) string {
	for n := 1; d.Dialect == sqlstore.PostgreSQL && strings.Contains(statement, "?"); n++ {
		statement = strings.Replace(statement, "?", "$"+strconv.Itoa(n), 1)
	}
	return statement
}

// Levels lists the isolation levels that the database tells apart.
func (d Database) Levels() []sql.IsolationLevel {
	levels := []sql.IsolationLevel{sql.LevelSerializable, sql.LevelRepeatableRead, sql.LevelReadCommitted, sql.LevelReadUncommitted}
	return levels[:map[sqlstore.Dialect]int{sqlstore.SQLite: 1, sqlstore.PostgreSQL: 3, sqlstore.MySQL: 4}[d.Dialect]]
}
