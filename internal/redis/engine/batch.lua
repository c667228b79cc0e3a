
-- Runs op once for each key. ARGV holds the arguments of each run in turn, and
-- then '1' if other calls share the pipeline. One key's reply comes bare.
local keys, args = KEYS, ARGV
if #keys == 1 then
  return op(keys[1], args[1], args[2], args[3], args[4])
end
local replies, arity = {}, (#args - 1) / #keys
for i = 1, #keys do
  local at = (i - 1) * arity
  replies[i] = op(keys[i], args[at + 1], args[at + 2], args[at + 3], args[at + 4])
end
return replies
