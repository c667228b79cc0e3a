-- Replaces owner with a marker that expires by itself.
local function op(key, owner, marker, ttl)
  local current = redis.pcall('get', key)
  if current == marker then
    return redis.call('pexpire', key, string.format('%.0f', math.max(redis.call('pttl', key), 1)))
  end
  if current ~= owner then
    return 0
  end
  redis.call('set', key, marker, 'PX', ttl)
  wake(key)
  return 1
end
