package records

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"regexp"
	"strconv"
	"sync"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
)

// The scripts that write a record also keep it in a set while it is unfinished. A script can
// reach only its own server's keys, so Cluster has many such sets, and each primary uses one of those it has.

const clusterShards = 256

var (
	//go:embed index.lua
	indexLua string
	//go:embed members.lua
	membersLua string

	membersScript = engine.NewScript(membersLua, 2, 0)
	addScript     = ops.NewScripts("local function op(key, member) return redis.call('sadd', key, member) end\n", 1, 0)[ops.UnderWay]
	removeScript  = engine.NewScript("local function op(key, member) return redis.call('srem', key, member) end\n", 1, 0)
)

// indexedClaim follows ops.ClaimLua.
const indexedClaim = `
local claim = op
op = function(key, value, ttl)
  local code, left, current = claim(key, value, ttl)
  if code == 1 then added[#added + 1] = key end
  return code, left, current
end
`

type shardScripts struct{ claim, replace ops.Scripts }

var scripts = func() (all [clusterShards]func() shardScripts) {
	for shard := range all {
		all[shard] = sync.OnceValue(func() shardScripts {
			index := fmt.Sprintf("local shard = '%d'\n%s", shard, indexLua)
			return shardScripts{
				claim:   ops.NewScripts(index+ops.ClaimLua+indexedClaim, 2, engine.Confirmed),
				replace: ops.NewScripts(index+replaceLua, 4, engine.Confirmed|engine.Wakes),
			}
		})
	}
	return all
}()

func (b *Backend) scriptsFor(key string) shardScripts {
	return scripts[b.Engine.Colocated(key, b.indexes)]()
}

func indexKeys(e *engine.Store) []string {
	keys := []string{e.Key(engine.IndexSpace + "0")}
	for e.IsCluster() && len(keys) < clusterShards {
		keys = append(keys, e.Key(engine.IndexSpace+strconv.Itoa(len(keys))))
	}
	return keys
}

func (b *Backend) onEveryIndex(ctx context.Context, script *engine.Script, member string) []engine.Result {
	calls := make([]engine.Call, len(b.indexes))
	for i, key := range b.indexes {
		calls[i] = engine.Call{Script: script, Key: key, Args: [4]string{member}}
	}
	return b.Engine.DoAll(ctx, calls)
}

func (b *Backend) explainACL(err error) error {
	if err != nil && deniedByACL.MatchString(err.Error()) {
		return fmt.Errorf("%w: give the ACL user +sadd +srem +smembers +sscan, and the keys %s*", record.ErrNoIndex, b.Engine.Key(engine.IndexSpace))
	}
	return err
}

// deniedByACL has the wordings of Redis 6, 7 and 8 for a command or key that a script may not use.
var deniedByACL = regexp.MustCompile(`NOPERM|ACL failure|can't (run this command|access at least one)`)

// Unindex implements record.Indexer. It puts the id back if new work has taken it meanwhile.
func (b *Backend) Unindex(ctx context.Context, id string) (err error) {
	key := b.key(id)
	for _, removal := range b.onEveryIndex(ctx, removeScript, key) {
		err = cmp.Or(err, removal.Err)
	}
	start, readErr := b.Engine.Do(ctx, ops.Read(key, format.MaxHead))
	if readErr != nil || ops.Found(start) && !format.Unlisted(start.Text) {
		_, readErr = b.Engine.Do(ctx, engine.Call{Script: addScript, Key: b.indexes[b.Engine.Colocated(key, b.indexes)], Args: [4]string{key}})
	}
	return cmp.Or(err, readErr)
}
