package engine

import (
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/outage"
)

func TestVersionsBefore62AreRefused(t *testing.T) {
	for version, refused := range map[string]bool{"5.9.0": true, "6.0.20": true, "6.2.0": false, "7.0.0": false, "10.1.0": false, "": false} {
		assert.Equal(t, refused, checkVersion(infoOf("redis_version:"+version)) != nil, version)
	}
}

func TestAServerThatMayEvictIsUnsafe(t *testing.T) {
	for server, unsafe := range map[info]bool{
		safeServer: false,
		safeServer.with("maxmemory_policy:volatile-lru"):                true,
		safeServer.with("maxmemory_policy:volatile-lru", "maxmemory:0"): false,
		safeServer.with("maxmemory_policy:", "maxmemory:0"):             true,
		"": false,
	} {
		if err := checkEviction(server, &Config{}); unsafe {
			assert.ErrorIs(t, err, ErrUnsafe, server)
		} else {
			assert.NoError(t, err, server)
		}
		assert.NoError(t, checkEviction(server, &Config{AllowEviction: true}), server)
	}
}

func TestTheServerMustHaveTheRoleThatTheClientExpects(t *testing.T) {
	cluster := goredis.NewClusterClient(&goredis.ClusterOptions{})
	defer func() { assert.NoError(t, cluster.Close()) }()
	plain, onCluster, onSentinels := &node{store: &Store{}}, &node{store: &Store{cluster: cluster}}, &node{store: &Store{sentinels: &sentinels{}}}
	replica := safeServer.with("role:slave")

	assert.NoError(t, plain.checkRole(safeServer))
	assert.ErrorIs(t, plain.checkRole(safeServer.with("redis_mode:cluster")), errClusterNode)
	assert.ErrorContains(t, plain.checkRole(safeServer.with("redis_mode:sentinel")), "master_name")
	assert.ErrorContains(t, plain.checkRole(replica), "give the primary's address")
	assert.ErrorIs(t, onSentinels.checkRole(replica), outage.ErrUnavailable, "a failover passes")
	assert.NoError(t, onCluster.checkRole(replica.with("redis_mode:cluster")), "it will redirect")
}
