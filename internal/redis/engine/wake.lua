-- Cluster sends every PUBLISH to every node, so publish only what somebody
-- hears. A process with waiters also listens on the bare channel, which lets one
-- question settle a whole batch. pcall, because an ACL may forbid all of this,
-- and waiters then poll.
local anyWaiter
local function wake(key)
  if anyWaiter == nil then
    anyWaiter = redis.pcall('pubsub', 'numsub', 'ginonce:wake')[2] ~= 0
  end
  if anyWaiter and redis.pcall('pubsub', 'numsub', 'ginonce:wake:' .. key)[2] ~= 0 then
    redis.pcall('publish', 'ginonce:wake:' .. key, '')
  end
end

