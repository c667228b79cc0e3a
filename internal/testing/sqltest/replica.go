package sqltest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// Replicated is a PostgreSQL primary and its replica, with a relay between them.
type Replicated struct {
	*Server // the primary

	replica *Server
	network *redistest.Network
	relay   string
}

// StartReplicated starts both servers with the given settings. The replica is synchronous.
func StartReplicated(t redistest.T, settings ...string) *Replicated {
	r := &Replicated{Server: StartPostgreSQL(t, settings...), network: redistest.NewNetwork(t)}
	r.relay = r.network.NewAddress(r.Addr).Addr
	r.SetSynchronous(true)
	r.StartReplica()
	return r
}

// StartReplica copies the primary, and returns once the copy follows it. It is for after FailOver.
func (r *Replicated) StartReplica() {
	replica, port := newServer(r.t)
	host, primaryPort, _ := net.SplitHostPort(r.Addr) // both addresses are this package's
	relayHost, relayPort, _ := net.SplitHostPort(r.relay)
	replica.run(find(r.t, "pg_basebackup", "PostgreSQL"), "--no-sync", "--checkpoint=fast", "--write-recovery-conf",
		"-D", "data", "-h", host, "-p", primaryPort, "-U", "postgres")
	replica.command = slices.Concat(r.command, []string{
		"-p", fmt.Sprint(port), "-c", "wal_retrieve_retry_interval=100ms",
		"-c", "primary_conninfo=user=postgres application_name=replica host=" + relayHost + " port=" + relayPort,
	})
	replica.driver, replica.dsn, replica.crash = r.driver, r.dsn, r.crash
	replica.Restart()
	r.replica = replica
	r.await("the replica follows", "EXISTS (SELECT FROM pg_stat_replication WHERE application_name = 'replica' AND state = 'streaming')")
}

// SetSynchronous says whether commits wait for the replica from now on.
func (r *Replicated) SetSynchronous(waits bool) {
	names := "''"
	if waits {
		names = "'replica'"
	}
	r.mustExec("ALTER SYSTEM SET synchronous_standby_names = " + names)
	r.mustExec("SELECT pg_reload_conf()")
	r.await("the setting holds", "current_setting('synchronous_standby_names') = "+names)
}

// CutOff troubles the replica's connections to the primary, until mend is called.
func (r *Replicated) CutOff(trouble redistest.Trouble) (mend func()) {
	return r.network.Disturb(trouble, func(redistest.Route) bool { return true })
}

// FailOver kills the primary, and promotes the replica, which then answers at the primary's address.
// If the replica was synchronous when it started, commits wait for the next one.
func (r *Replicated) FailOver() {
	r.Kill()
	r.replica.mustExec("SELECT pg_promote(wait => false)")
	r.replica.await("the replica is promoted", "NOT pg_is_in_recovery()")
	r.replica.Kill()
	data := filepath.Join(r.dir, "data")
	if err := errors.Join(os.RemoveAll(data), os.Rename(filepath.Join(r.replica.dir, "data"), data)); err != nil {
		r.t.Fatalf("%v", err)
	}
	r.Restart()
}

func (s *Server) mustExec(statement string) {
	if err := s.exec(statement); err != nil {
		s.t.Fatalf("%s: %v", statement, err)
	}
}

func (s *Server) await(what, condition string) {
	redistest.Await(s.t, what, func() bool { return s.exec("DO $$BEGIN ASSERT "+condition+"; END$$") == nil })
}
