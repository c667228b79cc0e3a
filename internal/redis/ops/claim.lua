-- Takes a free key, or returns its time to live and its value: with the code -1, only the start of a large one.
local function op(key, value, ttl)
  local set = redis.pcall('set', key, value, 'NX', 'PX', ttl)
  if set and not set.err then
    return 1
  end
  -- A full Redis can still say who has the key. Any other error is raised, so that
  -- the client sees it.
  if set and not (string.find(set.err, 'OOM', 1, true) and redis.call('exists', key) == 1) then
    redis.call('set', key, value, 'NX', 'PX', ttl)
  end
  local current = redis.pcall('getrange', key, '0', '4095')
  if type(current) ~= 'string' then
    return 0, redis.call('pttl', key), ''
  end
  if #current == 4096 then
    local size = redis.call('strlen', key)
    if size > 65536 and size ~= #value then
      return -1, redis.call('pttl', key), current
    end
    current = redis.call('get', key)
  end
  if current == value then
    return redis.call('pexpire', key, ttl)
  end
  return 0, redis.call('pttl', key), current
end
