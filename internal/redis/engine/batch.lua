
-- Runs op once for each key. ARGV holds the arguments of each run in turn, and
-- then one that the client uses to count its sends. One key's reply comes bare.
-- A script that has set finish hears when all have run.
local keys, args = KEYS, ARGV
if #keys == 1 then
  local reply = op(keys[1], args[1], args[2], args[3], args[4])
  if finish then finish() end
  return reply
end
local replies, arity = {}, (#args - 1) / #keys
for i = 1, #keys do
  local at = (i - 1) * arity
  replies[i] = op(keys[i], args[at + 1], args[at + 2], args[at + 3], args[at + 4])
end
if finish then finish() end
return replies
