-- Frees a key that holds exactly owner.
local function op(key, owner)
  if redis.pcall('get', key) ~= owner then
    return 0
  end
  redis.call('del', key)
  wake(key)
  return 1
end
