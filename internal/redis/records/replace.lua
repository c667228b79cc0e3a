-- Replaces a record that starts with expected, or deletes it if value is empty.
-- The condition '*' also accepts a missing record. Two numbers are the most time that the
-- record may have left to live, which is how a lapsed lease is told, and its length.
local function op(key, expected, value, ttl, condition)
  local head = redis.call('getrange', key, '0', '255')
  if string.sub(head, 1, #expected) ~= expected and not (head == '' and condition == '*') then
    if value ~= '' and head == string.sub(value, 1, 256) then
      redis.call('pexpire', key, string.format('%.0f', math.max(redis.call('pttl', key), 1)))
      return 2
    end
    return 0, 0, head
  end
  if #condition > 1 then
    local most, length = string.match(condition, '(%d+) (%d+)')
    if redis.call('pttl', key) > tonumber(most) or redis.call('strlen', key) ~= tonumber(length) then
      return 0
    end
  end
  if value == '' then
    redis.call('del', key)
  else
    redis.call('set', key, value, 'PX', ttl)
  end
  wake(key)
  index(key, value)
  return 1
end
