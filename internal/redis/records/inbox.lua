-- This follows due.lua. A message is in the same sorted set as its entry, so that one script writes both:
--   m<length>:<id><kind><first><last><sender><serial><content>
-- The kind is s for a start and w for a wake. first and last are the times of its first and latest post, and first is
-- zero after a discard that came too late. A sender has 12 letters and a serial 12 digits; together they are the version.
local noStamp, noTime = string.rep('0', 17), digits(0)

-- Returns the message of a kind, or nil; and what comes before its times.
local function findMessage(key, id, kind)
  local prefix = 'm' .. counted(id) .. kind
  return redis.call('zrangebylex', key, '[' .. prefix, '(' .. prefix .. ':', 'LIMIT', 0, 1)[1], prefix
end

-- Makes a message's entry due after wait, or removes it if there is no wait.
local function moveMessage(key, id, kind, wait)
  local old, name = find(key, messages, kind .. id)
  if old then
    move(key, messages, kind .. id, old, name, wait and digits(now() + wait) .. noStamp, name)
  end
end

-- head is the kind, the version and a wait. It returns 1 for the first post, and otherwise 2.
function ops.post(key, id, name, head, content)
  local kind, version = string.sub(head, 1, 1), string.sub(head, 2, 25)
  local old, prefix = findMessage(key, id, kind)
  local time = digits(now())
  if not old then
    move(key, messages, kind .. id, nil, nil, digits(now() + string.sub(head, 26)) .. noStamp, name)
    redis.call('zadd', key, 0, prefix .. time .. time .. version .. content)
    return 1
  end
  local first, oldVersion = string.sub(old, #prefix + 1, #prefix + 13), string.sub(old, #prefix + 27, #prefix + 50)
  if string.sub(oldVersion, 1, 12) == string.sub(version, 1, 12) and tonumber(string.sub(oldVersion, 13)) >= tonumber(string.sub(version, 13)) then
    redis.call('zrem', key, old) -- a late copy changes nothing, but must write for the replicas to confirm
    redis.call('zadd', key, 0, old)
    return 2
  end
  redis.call('zadd', key, 0, prefix .. (first == noTime and time or first) .. time .. version .. content)
  redis.call('zrem', key, old)
  return first == noTime and 1 or 2
end

-- It returns the time now, and for each message its job's name and all that follows the id.
function ops.messages(key, id)
  if redis.call('exists', key) == 0 then
    return 0, 0, ''
  end
  local prefix, found = 'm' .. counted(id), {}
  for i, member in ipairs(redis.call('zrangebylex', key, '[' .. prefix, '(' .. prefix .. '~')) do
    local _, name = find(key, messages, string.sub(member, #prefix + 1, #prefix + 1) .. id)
    found[i] = counted(name or '') .. counted(string.sub(member, #prefix + 1))
  end
  return 0, now(), table.concat(found)
end

-- names has a line for each. For each message it returns the name and the id.
function ops.takeMessages(key, names, count, lease)
  local taken = {}
  for name in string.gmatch(names, '[^\n]+') do
    for _, entry in ipairs(list(key, messageLane, name, 0, now(), count)) do
      move(key, messages, entry.id, entry.stamp, name, digits(now() + lease) .. noStamp, name)
      taken[#taken + 1] = counted(name) .. counted(string.sub(entry.id, 2))
    end
  end
  return 0, 0, table.concat(taken)
end

-- read has the kind and the version of each message.
function ops.postponeMessages(key, id, read, wait)
  for at = 1, #read, 25 do
    moveMessage(key, id, string.sub(read, at, at), wait)
  end
  return 1
end

-- It writes even if the messages have gone, since the replicas may not know that yet.
function ops.discard(key, id, read)
  redis.call('zadd', key, 0, 'x')
  redis.call('zrem', key, 'x')
  for at = 1, #read, 25 do
    local kind = string.sub(read, at, at)
    local member, prefix = findMessage(key, id, kind)
    if member then
      local replaced = string.sub(member, #prefix + 27, #prefix + 50) ~= string.sub(read, at + 1, at + 24)
      redis.call('zrem', key, member)
      if replaced then
        redis.call('zadd', key, 0, prefix .. noTime .. string.sub(member, #prefix + 14))
      end
      moveMessage(key, id, kind, replaced and 0)
    end
  end
  return 1
end
