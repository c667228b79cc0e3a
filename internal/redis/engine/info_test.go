package engine

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// safeServer is the INFO of a primary that nothing is wrong with.
var safeServer = infoOf("redis_version:7.0.15", "redis_mode:standalone", "run_id:first", "tcp_port:6379", "uptime_in_seconds:1000",
	"maxmemory:1000", "maxmemory_policy:noeviction", "aof_enabled:1", "role:master", "master_replid:a")

func infoOf(lines ...string) info { return info(strings.Join(lines, "\r\n") + "\r\n") }

// with overrides fields, since the first of a name counts.
func (i info) with(lines ...string) info { return infoOf(lines...) + i }

func TestAFieldIsFoundByItsWholeName(t *testing.T) {
	server := info("first:1\r\n# Memory\r\nused_maxmemory:2\r\nmaxmemory_policy:a:b\r\nconfig:maxmemory:3\r\nmaxmemory:4\r\nlast:5")
	for name, want := range map[string]string{"first": "1", "maxmemory_policy": "a:b", "maxmemory": "4", "last": "5", "memory": "", "max": ""} {
		assert.Equal(t, want, server.get(name), name)
	}
	assert.Zero(t, testing.AllocsPerRun(10, func() { server.get("aof_pending_bio_fsync") }), "it runs for each batch")
}

func TestOtherProductsAreUnderstood(t *testing.T) {
	assert.Equal(t, "cluster", infoOf("server_mode:cluster").mode())
	assert.Equal(t, "a", infoOf("master_replid:a").process())
	assert.Equal(t, "first", safeServer.process())
}

func TestOnlyAPrimaryHasAReplicationID(t *testing.T) {
	assert.Equal(t, "a", safeServer.replID())
	assert.Equal(t, notPrimary, safeServer.with("role:slave").replID())
	assert.Empty(t, info("").replID(), "a server that hides INFO is taken for a primary")
}

func TestAServerLacksAFileUnlessItShowsOneOrHidesAll(t *testing.T) {
	for server, lacks := range map[info]bool{
		safeServer:                                          false,
		safeServer.with("aof_enabled:0"):                    true,
		safeServer.with("aof_enabled:"):                     true,
		safeServer.with("aof_enabled:", EmbeddedField+":1"): false,
		"": false,
	} {
		assert.Equal(t, lacks, server.lacksAOF(), server)
	}
}

func TestReplicasAreRead(t *testing.T) {
	server := safeServer.with("slave0:ip=127.0.0.2,port=6380,state=online,offset=84,lag=1", "slave1:ip=::1,port=6381,state=wait_bgsave,offset=0,lag=0")
	assert.Equal(t, []replicaLine{{addr: "127.0.0.2:6380", online: true, offset: 84, lag: time.Second}, {addr: "[::1]:6381"}}, server.replicas())
	assert.Empty(t, safeServer.replicas())
}
