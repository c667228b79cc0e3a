package engine

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var withReplica = safeServer.with("master_repl_offset:9", "slave0:ip=127.0.0.2,port=6379,state=online,offset=9,lag=0")

// withPrimary runs a test on a fake clock, with a primary whose first poll showed server.
func withPrimary(t *testing.T, server info, test func(*testing.T, *primary)) {
	synctest.Test(t, func(t *testing.T) {
		p := &primary{config: new(DefaultConfig())}
		poll(p, server)
		test(t, p)
	})
}

func poll(p *primary, server info) incidents {
	return p.notePoll(observation{server: server, began: Now()})
}

func rulesOf(p *primary) rules {
	r, _ := p.rules(Now())
	return r
}

func TestUnsafeSettingsRefuseClaimsUntilTheyAreRight(t *testing.T) {
	withPrimary(t, safeServer, func(t *testing.T, p *primary) {
		for _, c := range []struct {
			server         info
			locks, records bool
		}{
			{safeServer.with("maxmemory_policy:allkeys-lru"), false, false},
			{safeServer.with("aof_enabled:0"), true, false},
			{safeServer.with("aof_rewrite_in_progress:1"), true, false}, // the new file is still empty
			{safeServer, true, true},
			{safeServer.with("aof_rewrite_in_progress:1"), true, true},
		} {
			poll(p, c.server)
			r := rulesOf(p)
			assert.Equal(t, c.locks, r.lockRefusal == nil, c.server)
			assert.Equal(t, c.records, r.recordRefusal == nil, c.server)
			assert.NoError(t, r.writeRefusal, "results and renewals go on")
		}
	})
}

func TestLocksPauseOnlyIfTheNewProcessHasForgottenThem(t *testing.T) {
	stock := safeServer.with("aof_enabled:0")
	for name, c := range map[string]struct {
		next  info
		pause time.Duration
	}{
		"a restart":             {stock.with("uptime_in_seconds:0"), restartPause},
		"a restart a while ago": {stock.with("uptime_in_seconds:4"), restartPause - 3*time.Second},
		"a restart with a file": {safeServer.with("uptime_in_seconds:0"), 0},
		"an unrelated server":   {stock, restartPause},
		"a promoted replica":    {stock.with("master_replid2:a"), 0},
		"a young one":           {stock.with("master_replid2:a", "tcp_port:6380", "uptime_in_seconds:0"), 0},
	} {
		t.Run(name, func(t *testing.T) {
			withPrimary(t, stock, func(t *testing.T, p *primary) {
				time.Sleep(5 * time.Second)
				assert.Equal(t, c.pause > 0, poll(p, c.next.with("run_id:second", "master_replid:b")).forgot)
				var paused time.Duration
				for ; rulesOf(p).lockRefusal != nil && paused < time.Minute; paused += time.Second {
					time.Sleep(time.Second)
				}
				assert.Equal(t, c.pause, paused)
			})
		})
	}
}

func TestAWriteCountsOnlyIfItsServerIsStillThePrimary(t *testing.T) {
	withPrimary(t, safeServer, func(t *testing.T, p *primary) {
		before := rulesOf(p)
		require.NoError(t, p.confirm(before, 0, Now()))
		assert.True(t, poll(p, safeServer.with("run_id:second", "master_replid:b")).replacedAlone)
		require.ErrorIs(t, p.confirm(before, 0, Now()), errOtherServer)
		poll(p, safeServer.with("run_id:second", "role:slave"))
		assert.ErrorIs(t, p.confirm(rulesOf(p), 0, Now()), errReplica)
	})
}

func TestAPrimaryGoesOnWithoutAReplicaOnlyWhileItIsVerified(t *testing.T) {
	withPrimary(t, withReplica, func(t *testing.T, p *primary) {
		require.NoError(t, p.confirm(rulesOf(p), 1, Now()))
		require.False(t, p.status(Now()).verificationDue)

		require.ErrorContains(t, p.confirm(rulesOf(p), 0, Now()), "0 of 1 replicas")
		assert.True(t, p.status(Now()).verificationDue)
		time.Sleep(replicaGrace - time.Second)
		assert.Zero(t, poll(p, safeServer).lostReplicas)
		time.Sleep(time.Second)
		assert.Equal(t, 1, poll(p, safeServer).lostReplicas)
		require.ErrorIs(t, p.confirm(rulesOf(p), 0, Now()), errUnverified)

		p.noteVerification(Now(), nil)
		require.NoError(t, p.confirm(rulesOf(p), 0, Now()))
		time.Sleep(verificationTTL)
		r, stale := p.rules(Now())
		require.ErrorIs(t, r.writeRefusal, errUnverified)
		assert.True(t, stale, "a new poll may verify it again")

		p.noteVerification(Now(), errors.New("no majority"))
		r, stale = p.rules(Now())
		require.ErrorContains(t, r.writeRefusal, "no majority")
		assert.False(t, stale, "calls do not wait to hear the same")

		poll(p, withReplica)
		assert.NoError(t, p.confirm(rulesOf(p), 1, Now()))
	})
}

func TestALoadingReplicaCountsOnceItAnswersATrial(t *testing.T) {
	loading := withReplica.with("slave0:ip=127.0.0.2,port=6379,state=online,offset=0,lag=0")
	for acks := range 2 {
		withPrimary(t, loading, func(t *testing.T, p *primary) {
			r := rulesOf(p)
			require.Equal(t, [2]int{0, 1}, [2]int{r.replicas, r.trial})
			require.NoError(t, p.confirm(r, acks, Now()))
			r = rulesOf(p)
			assert.Equal(t, [2]int{acks, acks}, [2]int{r.replicas, r.trial})
		})
	}
}
