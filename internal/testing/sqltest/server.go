// Package sqltest starts real databases on loopback, from the programs on the PATH or in Debian's places.
package sqltest

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	_ "github.com/go-sql-driver/mysql" // the drivers of the databases
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// Server is a database's process.
type Server struct {
	Addr string

	t       redistest.T
	dir     string
	command []string
	crash   os.Signal // ends it without a clean shutdown
	driver  string
	bounces bool // it is a PgBouncer
	dsn     func(addr, database string) string
	process *exec.Cmd
	exited  chan struct{}
}

// find returns a program whose version has want in it. Without one the test is skipped, except in CI.
func find(t redistest.T, name, want string) string {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is sound
	for _, dir := range slices.Concat(filepath.SplitList(os.Getenv("PATH")), debian, []string{"/usr/sbin"}) {
		path := filepath.Join(dir, name)
		if version, err := exec.Command(path, "--version").Output(); err == nil && isVersionOf(string(version), want) {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("there is no %s of %s on the PATH", name, want)
	}
	t.Skipf("skipped: this needs %s, and its %s is not on the PATH", want, name)
	return ""
}

// isVersionOf knows MySQL by its not being MariaDB, whose program may have the same name.
func isVersionOf(version, product string) bool {
	if product == "MySQL" {
		return !strings.Contains(version, "MariaDB")
	}
	return strings.Contains(version, product)
}

func newServer(t redistest.T) (s *Server, port int) {
	dir, err := os.MkdirTemp("", "ginonce-sql") // not under the test's, which only its own user may enter
	if err == nil {
		err = giveAway(dir)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	port = redistest.FreePort()
	s = &Server{t: t, dir: dir, Addr: fmt.Sprint("127.0.0.1:", port), crash: os.Kill}
	t.Cleanup(func() {
		s.Kill()
		_ = os.RemoveAll(dir)
	})
	return s, port
}

func (s *Server) newCommand(args ...string) *exec.Cmd {
	command := exec.Command(args[0], args[1:]...)
	command.Dir, command.SysProcAttr = s.dir, unprivileged()
	return command
}

func (s *Server) run(args ...string) {
	if out, err := s.newCommand(args...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
}

func postgreSQLDSN(addr, database string) string {
	return "postgres://postgres@" + addr + "/" + cmp.Or(database, "postgres") + "?sslmode=disable"
}

func mySQLDSN(addr, database string) string { return "root@tcp(" + addr + ")/" + database }

// StartPostgreSQL starts a server with its default settings, but for the given ones.
func StartPostgreSQL(t redistest.T, settings ...string) *Server {
	binary := find(t, "postgres", "PostgreSQL")
	s, port := newServer(t)
	s.run(filepath.Join(filepath.Dir(binary), "initdb"), "--no-sync", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")
	s.command = []string{binary, "-D", "data", "-h", "127.0.0.1", "-p", fmt.Sprint(port), "-k", ""}
	for _, setting := range settings {
		s.command = append(s.command, "-c", setting)
	}
	s.driver, s.dsn, s.crash = "pgx", postgreSQLDSN, syscall.SIGQUIT
	s.Restart()
	return s
}

// StartPgBouncer starts one in transaction mode, in front of a server.
func StartPgBouncer(t redistest.T, behind *Server) *Server {
	binary := find(t, "pgbouncer", "PgBouncer")
	s, port := newServer(t)
	host, behindPort, _ := strings.Cut(behind.Addr, ":")
	config := fmt.Sprintf("[databases]\n* = host=%s port=%s user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %d\n"+
		"unix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_idle_timeout = 1\nserver_login_retry = 0.1\nmax_client_conn = 500\n", host, behindPort, port)
	if err := os.WriteFile(filepath.Join(s.dir, "pgbouncer.ini"), []byte(config), 0o644); err != nil {
		t.Fatalf("%v", err)
	}
	s.command, s.driver, s.bounces = []string{binary, "pgbouncer.ini"}, "pgx", true
	s.dsn = func(addr, database string) string {
		return postgreSQLDSN(addr, database) + "&default_query_exec_mode=exec"
	}
	s.Restart()
	return s
}

// StartMySQL starts a server with its default settings, but for the given flags.
func StartMySQL(t redistest.T, flags ...string) *Server {
	return startMySQLFrom(t, find(t, "mysqld", "MySQL"), flags)
}

func startMySQLFrom(t redistest.T, binary string, flags []string) *Server {
	s, port := newServer(t)
	s.run(binary, "--no-defaults", "--initialize-insecure", "--datadir="+s.dir+"/data", "--tmpdir="+s.dir)
	return s.startMySQL(binary, port, append(flags, "--mysqlx=off"))
}

// StartMariaDB is like StartMySQL.
func StartMariaDB(t redistest.T, flags ...string) *Server {
	binary := find(t, "mariadbd", "MariaDB")
	s, port := newServer(t)
	s.run(filepath.Join(binary, "../../bin/mariadb-install-db"), "--no-defaults", "--datadir="+s.dir+"/data", "--tmpdir="+s.dir, "--auth-root-authentication-method=normal", "--skip-test-db")
	return s.startMySQL(binary, port, flags)
}

func (s *Server) startMySQL(binary string, port int, flags []string) *Server {
	s.command = append([]string{binary, "--no-defaults", "--datadir=" + s.dir + "/data", "--tmpdir=" + s.dir, "--bind-address=127.0.0.1", fmt.Sprint("--port=", port),
		"--socket=" + s.dir + "/socket", "--pid-file=" + s.dir + "/pid"}, flags...)
	s.driver, s.dsn = "mysql", mySQLDSN
	s.Restart()
	return s
}

// Restart starts a server that is not running, and returns once it answers.
func (s *Server) Restart() {
	var log bytes.Buffer
	process, exited := s.newCommand(s.command...), make(chan struct{})
	process.Stdout, process.Stderr = &log, &log
	if err := process.Start(); err != nil {
		s.t.Fatalf("%v", err)
	}
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // it ends by a signal
		close(exited)
	}()
	for giveUp := time.After(3 * redistest.Timeout); s.exec("SELECT 1") != nil; {
		select {
		case <-exited:
			s.t.Fatalf("%s has ended:\n%s", s.command[0], &log)
		case <-giveUp:
			s.t.Fatalf("%s does not answer", s.command[0])
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Signal(s.crash) // it may have ended already
		<-s.exited
	}
}

func (s *Server) exec(statement string) error {
	db, err := sql.Open(s.driver, s.dsn(s.Addr, ""))
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Timeout)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}
