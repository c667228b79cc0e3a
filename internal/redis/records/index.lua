-- Keeps the set of unfinished records, with one command for a whole batch. The set is not
-- among the script's keys, so that a proxy or an ACL that refuses it fails no write.
local added, removed = {}, {}

local function index(key, value)
  local state = string.match(value, '^%d+ %S+ (.)')
  local list = (state == 'r' or state == 'u' or state == 'i') and added or removed
  list[#list + 1] = key
end

-- Adding comes last, so that a key which is in both lists stays. A finished one in the set does no harm.
finish = function()
  local key = added[1] or removed[1]
  if not key then
    return
  end
  local name = string.sub(key, 1, string.find(key, 'ginonce:record:', 1, true) - 1) .. 'ginonce:unfinished:' .. shard
  if #removed > 0 then
    redis.pcall('srem', name, unpack(removed))
  end
  if #added > 0 then
    redis.pcall('sadd', name, unpack(added))
    redis.pcall('pexpire', name, '34560000000')
  end
end

