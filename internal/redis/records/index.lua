-- Keeps the set of unfinished records, with one command for a whole batch. The set is not
-- among the script's keys, so that a proxy or an ACL that refuses it fails no write.
local unfinished = {}
local function index(key, value)
  local state = string.match(value, '^%d+ %S+ (.)')
  unfinished[key] = state == 'r' or state == 'u' or state == 'i'
end
finish = function()
  local name, added, removed = nil, {}, {}
  for key, is in pairs(unfinished) do
    name = name or string.sub(key, 1, string.find(key, 'ginonce:record:', 1, true) - 1) .. 'ginonce:unfinished:' .. shard
    local list = is and added or removed
    list[#list + 1] = key
  end
  if #added > 0 then
    redis.pcall('sadd', name, unpack(added))
    redis.pcall('pexpire', name, '34560000000')
  end
  if #removed > 0 then
    redis.pcall('srem', name, unpack(removed))
  end
end

