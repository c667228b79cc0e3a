package lock

import (
	_ "embed"
	"time"

	"github.com/ginonce/ginonce/internal/redis/engine"
)

const (
	cooldownMarker = "cooldown:"
	// fenceMemory is how far a new primary's clock may lag without a fence going back.
	fenceMemory = time.Minute
)

var (
	//go:embed release.lua
	releaseLua string
	//go:embed cooldown.lua
	cooldownLua string
	//go:embed fence.lua
	fenceLua string
	//go:embed redeem.lua
	redeemLua string

	// A release that a failover loses only keeps the key until its lease ends.
	releaseScript  = engine.NewScript(releaseLua, 1, engine.Wakes)
	cooldownScript = engine.NewScript(cooldownLua, 3, engine.Wakes|engine.Confirmed)
	fenceScript    = engine.NewScript(fenceLua, 1, engine.Confirmed)
	redeemScript   = engine.NewScript(redeemLua, 3, engine.Confirmed)
)

func releaseCall(key, owner string, cooldown time.Duration) engine.Call {
	if cooldown <= 0 {
		return engine.Call{Script: releaseScript, Purpose: engine.Ending, Key: key, Args: [4]string{owner}}
	}
	return engine.Call{Script: cooldownScript, Purpose: engine.Ending, Key: key, Args: [4]string{owner, cooldownMarker + owner, engine.Millis(cooldown)}}
}

func redeemCall(key, owner string, ttl time.Duration, reservation string) engine.Call {
	return engine.Call{Script: redeemScript, Purpose: engine.LockClaim, Key: key, Args: [4]string{owner, engine.Millis(ttl), reservation}}
}

func fenceCall(store *engine.Store) engine.Call {
	return engine.Call{Script: fenceScript, Purpose: engine.Ending, Key: store.Key(engine.FenceKey), Args: [4]string{engine.Millis(fenceMemory)}}
}
