-- Takes a key that is free or holds the caller's reservation.
local function op(key, value, ttl, reservation)
  local current = redis.pcall('get', key)
  if current and current ~= reservation and current ~= value then
    return 0, redis.call('pttl', key), type(current) == 'string' and string.sub(current, 1, 64) or ''
  end
  redis.call('set', key, value, 'PX', ttl)
  return 1
end
