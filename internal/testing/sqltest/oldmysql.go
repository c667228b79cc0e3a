package sqltest

import "github.com/ginonce/ginonce/internal/testing/redistest"

// StartOldMySQL is StartMySQL for 8.0.28, whose recovery from a crash differs from that of 8.0.30 and later. Put it on
// the PATH after the newer one.
func StartOldMySQL(t redistest.T, flags ...string) *Server {
	return startMySQLFrom(t, find(t, "mysqld", "8.0.28"), flags)
}
