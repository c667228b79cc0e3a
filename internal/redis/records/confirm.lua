-- Reads as ops/read.lua does, with a time to live of -2 for a free key. It also writes, though that changes
-- nothing, so that the replicas and the file have to confirm all that came before.
local function op(key, last)
  local ttl = redis.call('pttl', key)
  if ttl == -2 then
    redis.call('set', key, '')
    redis.call('del', key)
    return 1, ttl, ''
  elseif ttl == -1 then -- somebody took its expiry away
    redis.call('append', key, '')
  else
    redis.call('pexpire', key, string.format('%.0f', math.max(ttl, 1)))
  end
  return 1, ttl, redis.call('getrange', key, 0, last)
end
