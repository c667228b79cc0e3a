package main

import (
	"math/rand/v2"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

// synchronousReplica is PostgreSQL with a synchronous replica. No failover may lose what a client has heard of.
func synchronousReplica(r *rig) deployment {
	var servers *sqltest.Replicated
	d := database(func(t redistest.T, settings ...string) *sqltest.Server {
		servers = sqltest.StartReplicated(t, settings...)
		return servers.Server
	})(r)
	// cutOff lasts until commits have timed out, and their clients have asked again.
	cutOff := func(random *rand.Rand) (mend func()) {
		silently := random.IntN(2) == 0
		mend = servers.CutOff(redistest.Trouble{Stall: silently, Reset: !silently})
		linger(random, 2*storeTimeout, 4*storeTimeout)
		return mend
	}
	promote := func(mend func()) {
		servers.FailOver()
		mend()
		servers.StartReplica()
	}
	d.faults = append(d.faults,
		fault{"cut the replica off", func(random *rand.Rand) { cutOff(random)() }},
		fault{"cut the replica off, and later promote it", func(random *rand.Rand) { promote(cutOff(random)) }},
		fault{"cut the replica off, restart the primary, and later promote the replica", func(random *rand.Rand) {
			mend := cutOff(random)
			servers.Kill()
			servers.Restart()
			linger(random, storeTimeout, 2*storeTimeout)
			promote(mend)
		}},
		fault{"kill the primary, and promote the replica", func(*rand.Rand) { promote(func() {}) }},
	)
	return d
}
