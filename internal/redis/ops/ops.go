// Package ops has the operations on one Redis key that locks and records share.
package ops

import (
	_ "embed"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/redis/engine"
)

var (
	// ClaimLua is the source of Claim's script.
	//go:embed claim.lua
	ClaimLua string
	//go:embed renew.lua
	renewLua string
	//go:embed read.lua
	readLua string

	claimScripts = NewScripts(ClaimLua, 2, engine.Confirmed)
	renewScript  = engine.NewScript(renewLua, 2, engine.Confirmed)
	readScript   = engine.NewScript(readLua, 1, 0)
)

// Claim returns the call that sets a free key to value, as a lock unless its Purpose is
// changed. If the key is taken, the reply has its time to live and its value.
func Claim(key, value string, ttl time.Duration, need Need) engine.Call {
	return engine.Call{Script: claimScripts[need], Purpose: engine.LockClaim, Key: key, Args: [4]string{value, engine.Millis(ttl)}}
}

// Cut reports whether a refused Claim has only the start of a large value.
func Cut(reply engine.Reply) bool { return reply.Code < 0 }

// Whole is the size that makes Read return all of a value.
const Whole = 0

// Read returns the call that gives a key's time to live and the first size bytes of its value.
func Read(key string, size int) engine.Call {
	return engine.Call{Script: readScript, Key: key, Args: [4]string{strconv.Itoa(size - 1)}}
}

// Found reports whether Read's key existed.
func Found(reply engine.Reply) bool { return reply.Code == 0 }

// Renew extends a key in the background. If its value does not start with owner, done gets lease.ErrTaken.
func Renew(store *engine.Store, key, owner string, ttl time.Duration, done func(error)) {
	call := engine.Call{Script: renewScript, Purpose: engine.Renewal, Key: key, Args: [4]string{owner, engine.Millis(ttl)}}
	store.Go(call, func(reply engine.Reply, err error) {
		if err == nil && !reply.Wrote() {
			err = lease.ErrTaken
		}
		done(err)
	})
}
