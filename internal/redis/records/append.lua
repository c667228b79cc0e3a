-- Adds a step to a record that starts with expected. A second copy does no harm.
local function op(key, expected, step)
  if redis.call('getrange', key, 0, #expected - 1) == expected then
    return redis.call('append', key, step)
  end
  return 0
end
