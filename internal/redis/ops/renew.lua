-- Extends a key whose value starts with owner. PEXPIRE works on a full Redis.
local function op(key, owner, ttl)
  if redis.pcall('getrange', key, 0, #owner - 1) == owner then
    return redis.call('pexpire', key, ttl)
  end
  return 0
end
