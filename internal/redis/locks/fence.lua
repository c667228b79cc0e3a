-- Draws a number above all earlier ones. The clock carries the order through a
-- loss of data, and the key carries it through a failover to a slower clock.
local function op(key, ttl)
  local time = redis.call('time')
  local fence = math.max(time[1] * 1000000 + time[2], (tonumber(redis.call('get', key)) or 0) + 1)
  redis.call('set', key, string.format('%.0f', fence), 'PX', ttl)
  return 1, fence, ''
end
