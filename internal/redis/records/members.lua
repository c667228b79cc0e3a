-- Returns SSCAN's next cursor and some of a set's members, each after its length and a colon.
-- It returns them all if an ACL allows only SMEMBERS.
local function op(key, cursor, count)
  local page = redis.pcall('sscan', key, cursor, 'COUNT', count)
  -- SMEMBERS is as cheap for a set that fits one page. An ACL that refuses it has not been given the
  -- index's commands, and the caller must get the refusal, even if SSCAN is allowed.
  if page.err or (cursor == '0' and page[1] == '0') then
    page = {'0', redis.call('smembers', key)}
  end
  local members = page[2]
  for i, member in ipairs(members) do
    members[i] = #member .. ':' .. member
  end
  return 0, 0, #page[1] .. ':' .. page[1] .. table.concat(members)
end
