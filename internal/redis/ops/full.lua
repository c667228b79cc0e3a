
-- Lets op write to a Redis that is past its maxmemory, by up to the factor allowance if that is set.
--
-- Redis refuses only a script's first write for lack of memory, and never one that cannot take any. So after a failure
-- op runs again behind a write that changes nothing. Any other failure comes up again, and goes to the client.
local refusable = op
op = function(key, a, b, c, d)
  local ok, code, number, text = pcall(refusable, key, a, b, c, d)
  if ok then
    if code > 0 then op = refusable end -- it has written, so the rest of the batch needs no help
    return code, number, text
  end

  if allowance then
    local used, most = string.match(tostring(redis.pcall('info', 'memory')), '\nused_memory:(%d+).*\nmaxmemory:(%d+)')
    if not used or tonumber(used) > allowance * most then -- an ACL may forbid INFO
      return refusable(key, a, b, c, d)
    end
  end
  local ttl = redis.call('pttl', key)
  if ttl >= 0 then
    redis.pcall('pexpire', key, string.format('%.0f', math.max(ttl, 1)))
  elseif ttl == -2 then
    redis.pcall('del', key)
  else -- only the jobs' sorted set has no expiry, and none of its members is empty
    redis.pcall('zrem', key, '')
  end
  return refusable(key, a, b, c, d)
end
