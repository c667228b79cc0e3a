-- Returns SSCAN's next cursor and some of a set's members, each after its length and a colon.
-- It returns them all if it has no cursor, or an ACL allows only that.
local function op(key, cursor, count)
  local page = cursor ~= '' and redis.pcall('sscan', key, cursor, 'COUNT', count)
  if not page or page.err then
    page = {'0', redis.call('smembers', key)}
  end
  local members = page[2]
  for i, member in ipairs(members) do
    members[i] = #member .. ':' .. member
  end
  return 0, 0, #page[1] .. ':' .. page[1] .. table.concat(members)
end
