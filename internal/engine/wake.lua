-- Cluster sends every PUBLISH to every node, so publish only what somebody
-- hears. A process with waiters also listens on the bare channel, which lets one
-- question settle a whole batch. pcall, because an ACL may forbid all of this,
-- and waiters then poll.
local function heard(channel)
  return redis.pcall('pubsub', 'numsub', channel)[2] ~= 0
end

local anyWaiter
local function wake(key)
  if anyWaiter == nil then
    anyWaiter = heard('ginonce:wake')
  end
  if anyWaiter and heard('ginonce:wake:' .. key) then
    redis.pcall('publish', 'ginonce:wake:' .. key, '')
  end
end

