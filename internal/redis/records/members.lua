-- Returns a set's members, each after its length and a colon.
local function op(key)
  local members = redis.call('smembers', key)
  for i, member in ipairs(members) do
    members[i] = #member .. ':' .. member
  end
  return 0, 0, table.concat(members)
end
