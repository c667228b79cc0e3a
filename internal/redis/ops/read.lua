-- Returns a key's time to live and its value up to the offset last, or -1 if the
-- key is free.
local function op(key, last)
  local ttl = redis.call('pttl', key)
  if ttl == -2 then
    return -1
  end
  return 0, ttl, redis.call('getrange', key, 0, last)
end
