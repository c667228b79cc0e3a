package locks

import (
	_ "embed"
	"time"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
)

// fenceMemory is how far a new primary's clock may lag without a fence going back.
const fenceMemory = time.Minute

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
	cooldownScript = ops.NewScripts(cooldownLua, 3, engine.Wakes|engine.Confirmed)[ops.UnderWay]
	fenceScript    = ops.NewScripts(fenceLua, 1, engine.Confirmed)[ops.UnderWay]
	redeemScripts  = ops.NewScripts(redeemLua, 3, engine.Confirmed)
)

func releaseCall(key, owner string, cooldown time.Duration) engine.Call {
	if cooldown <= 0 {
		return engine.Call{Script: releaseScript, Purpose: engine.Ending, Key: key, Args: [4]string{owner}}
	}
	return engine.Call{Script: cooldownScript, Purpose: engine.Ending, Key: key, Args: [4]string{owner, locking.CooldownMarker + owner, engine.Millis(cooldown)}}
}

func claimCall(key string, claim locking.Claim, need ops.Need) engine.Call {
	if claim.Redeems == "" {
		return ops.Claim(key, claim.Owner, claim.TTL, need)
	}
	return engine.Call{Script: redeemScripts[need], Purpose: engine.LockClaim, Key: key, Args: [4]string{claim.Owner, engine.Millis(claim.TTL), claim.Redeems}}
}

func fenceCall(store *engine.Store) engine.Call {
	return engine.Call{Script: fenceScript, Purpose: engine.Ending, Key: store.Key(engine.FenceKey), Args: [4]string{engine.Millis(fenceMemory)}}
}
