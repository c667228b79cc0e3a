
-- Runs op once for each key. ARGV holds the arguments of each run in turn, and then one that the client
-- uses to count its sends. A script that has set finish hears when all have run.
--
-- The replies are one flat list, since a nested one costs Redis as much as a command. Each is a
-- code, or else a text, a code and a number. A code that is alone comes bare.
local keys, args = KEYS, ARGV
local replies, last, arity = {}, 0, (#args - 1) / #keys
for i = 1, #keys do
  local at = (i - 1) * arity
  local code, number, text = op(keys[i], args[at + 1], args[at + 2], args[at + 3], args[at + 4])
  if text then
    replies[last + 1], replies[last + 2], replies[last + 3], last = text, code, number, last + 3
  else
    replies[last + 1], last = code, last + 1
  end
end
if finish then finish() end
return last == 1 and replies[1] or replies
