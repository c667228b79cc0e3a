package engine

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// info is an answer to INFO. It is empty if the server hides that.
type info string

// askInfo returns an empty info if the server answers PING and refuses INFO. One that refuses both is not ready.
func askInfo(ctx context.Context, conn *connection) (info, error) {
	pipe := conn.Pipeline()
	ping, answer := pipe.Ping(ctx), pipe.Info(ctx)
	if _, err := pipe.Exec(ctx); err != nil && (ping.Val() == "" || !isFromRedis(err)) {
		return "", err
	}
	return info(answer.Val()), nil
}

func isFromRedis(err error) bool {
	_, ok := errors.AsType[goredis.Error](err)
	return ok
}

// get returns a field, or "".
func (i info) get(name string) string {
	rest, found := strings.CutPrefix(string(i), name+":")
	if !found {
		_, rest, _ = strings.Cut(string(i), "\n"+name+":")
	}
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSuffix(value, "\r")
}

func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i.get(name), 10, 64)
	return n
}

// hidden reports whether a proxy or an ACL keeps INFO from the store. Redis and Valkey show all their
// settings or none, so a server that shows its version and lacks a setting is another product, without it.
func (i info) hidden() bool { return i.get("redis_version") == "" }

// lacksAOF reports whether the server is known to have no append-only file.
func (i info) lacksAOF() bool {
	enabled := i.get("aof_enabled")
	return enabled == "0" || enabled == "" && !i.hidden() && i.get(EmbeddedField) == ""
}

// process names one run of a server. Dragonfly has no run id, and draws its replication id at each start.
func (i info) process() string { return cmp.Or(i.get("run_id"), i.get("master_replid")) }

// mode is standalone, cluster or sentinel. Valkey renamed the field.
func (i info) mode() string { return i.get("redis_mode") + i.get("server_mode") }

func (i info) uptime() time.Duration {
	return time.Duration(i.number("uptime_in_seconds")) * time.Second
}

// notPrimary is the replID of every server that is no primary.
const notPrimary = "replica"

// replID is a primary's replication id, which a restart and a failover both change.
func (i info) replID() string {
	if role := i.get("role"); role != "" && role != "master" {
		return notPrimary
	}
	return i.get("master_replid")
}

// replicaLine is what a primary says of one replica.
type replicaLine struct {
	addr   string // not unique: replicas behind one sidecar show the same
	online bool
	offset int64         // how much of the primary's stream it has confirmed
	lag    time.Duration // since its last sign of life
}

// replicas reads the lines such as "slave0:ip=10.0.0.2,port=6379,state=online,offset=84,lag=0".
func (i info) replicas() (lines []replicaLine) {
	for {
		line := i.get("slave" + strconv.Itoa(len(lines)))
		if line == "" {
			return lines
		}
		fields := info(strings.NewReplacer(",", "\n", "=", ":").Replace(line))
		lines = append(lines, replicaLine{
			addr:   net.JoinHostPort(fields.get("ip"), fields.get("port")),
			online: fields.get("state") == "online",
			offset: fields.number("offset"),
			lag:    time.Duration(fields.number("lag")) * time.Second,
		})
	}
}
