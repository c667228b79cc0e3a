-- Reads as ops/read.lua does, with a time to live of -2 for a free key. It also writes, though that changes
-- nothing, so that the replicas and the file have to confirm all that came before.
local function op(key, last)
  local ttl = redis.call('pttl', key)
  redis.call('append', key, '')
  if ttl == -2 then
    redis.call('del', key)
  end
  return 1, ttl, ttl == -2 and '' or redis.call('getrange', key, 0, last)
end
