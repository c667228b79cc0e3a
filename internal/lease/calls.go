package lease

import (
	_ "embed"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/engine"
)

var (
	//go:embed claim.lua
	claimLua string
	//go:embed renew.lua
	renewLua string
	//go:embed read.lua
	readLua string

	claimScript = engine.NewScript(claimLua, 2, engine.Confirmed)
	renewScript = engine.NewScript(renewLua, 2, engine.Confirmed)
	readScript  = engine.NewScript(readLua, 1, 0)
)

// Claim returns the call that sets a free key to value. If the key is taken, the
// reply has its time to live and its value.
func Claim(purpose engine.Purpose, key, value string, ttl time.Duration) engine.Call {
	return engine.Call{Script: claimScript, Purpose: purpose, Key: key, Args: [4]string{value, engine.Millis(ttl)}}
}

// Whole is the size that makes Read return all of a value.
const Whole = 0

// Read returns the call that gives a key's time to live and the first size bytes of its value.
func Read(key string, size int) engine.Call {
	return engine.Call{Script: readScript, Key: key, Args: [4]string{strconv.Itoa(size - 1)}}
}

// Found reports whether Read's key existed.
func Found(reply engine.Reply) bool { return reply.Code == 0 }

func renewal(key, owner string, ttl time.Duration) engine.Call {
	return engine.Call{Script: renewScript, Purpose: engine.Renewal, Key: key, Args: [4]string{owner, engine.Millis(ttl)}}
}
