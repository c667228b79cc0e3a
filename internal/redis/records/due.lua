-- The entries of all jobs are in one sorted set, in which all scores are 0 and members go by their text. A job has two:
--   d<name>:<time><version><mark><id> orders a name's jobs by when they are due, and
--   i<length>:<id><time><version><mark><name> finds a job's entry by its id.
-- A time is 13 digits of milliseconds, a version 16 digits, and the mark is 1 for an entry that is stray.
local function now()
  local time = redis.call('time')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function digits(time) return string.format('%013.0f', time) end

local function idPrefix(id) return 'i' .. #id .. ':' .. id end

-- Returns the time, version and mark of an entry as one text, and its name.
local function find(key, id)
  local prefix = idPrefix(id)
  local member = redis.call('zrangebylex', key, '[' .. prefix, '(' .. prefix .. ':', 'LIMIT', 0, 1)[1]
  if member then
    return string.sub(member, #prefix + 1, #prefix + 30), string.sub(member, #prefix + 31)
  end
end

-- Adding comes first, so that a Redis which refuses it has removed nothing.
local function move(key, id, old, oldName, new, name)
  if new then
    redis.call('zadd', key, 0, 'd' .. name .. ':' .. new .. id, 0, idPrefix(id) .. new .. name)
  end
  if old and (old ~= new or oldName ~= name) then
    redis.call('zrem', key, 'd' .. oldName .. ':' .. old .. id, idPrefix(id) .. old .. oldName)
  end
end

local function counted(text) return #text .. ':' .. text end

local function dueRange(name, time) return '[d' .. name .. ':', '(d' .. name .. ':' .. digits(time + 1) end

local ops = {}

-- stamp is a version and a mark.
function ops.schedule(key, id, name, argument)
  local stamp, wait = string.match(argument, '(%d+) (%d+)')
  local old, oldName = find(key, id)
  local time = math.min(now() + wait, old and tonumber(string.sub(old, 1, 13)) or math.huge)
  move(key, id, old, oldName, digits(time) .. stamp, name)
  return 1
end

-- Without a stamp, it removes the entry.
function ops.change(key, id, version, argument)
  local old, name = find(key, id)
  if not old or string.sub(old, 14, 29) ~= version then
    return 0
  end
  local stamp, wait = string.match(argument, '(%d+) (%d+)')
  move(key, id, old, name, stamp and digits(now() + wait) .. stamp, name)
  return 1
end

-- wants has a line for each name: a count, a lease and the name. For each entry it returns the mark, the name and the id.
function ops.take(key, wants, version)
  local time, taken = now(), {}
  for count, lease, name in string.gmatch(wants, '(%d+) (%d+) ([^\n]+)') do
    local from, to = dueRange(name, time)
    for _, member in ipairs(redis.call('zrangebylex', key, from, to, 'LIMIT', 0, count)) do
      local old, id = string.sub(member, #name + 3, #name + 32), string.sub(member, #name + 33)
      local mark = string.sub(old, 30)
      move(key, id, old, name, digits(time + lease) .. version .. mark, name)
      taken[#taken + 1] = counted(mark) .. counted(name) .. counted(id)
    end
  end
  return 0, 0, table.concat(taken)
end

-- For each name it returns the name, how many are due, how late the oldest is, and its id.
function ops.backlogs(key, most)
  if redis.call('exists', key) == 0 then -- an ACL user who has no jobs needs no commands for sorted sets
    return 0, 0, ''
  end
  local time, found, after = now(), {}, '[d'
  while true do
    local member = redis.call('zrangebylex', key, after, '(e', 'LIMIT', 0, 1)[1]
    if not member then
      return 0, 0, table.concat(found)
    end
    local name = string.match(member, '^d([^:]*):')
    local count = math.min(redis.call('zlexcount', key, dueRange(name, time)), tonumber(most))
    local late = string.format('%.0f', math.max(time - string.sub(member, #name + 3, #name + 15), 0))
    found[#found + 1] = counted(name) .. counted(tostring(count)) .. counted(late) .. counted(count > 0 and string.sub(member, #name + 33) or '')
    after = '[d' .. name .. ';'
  end
end

-- For each entry of a name, from a time on, it returns the id, when it is due, and the time now.
function ops.entries(key, name, from, count)
  if redis.call('exists', key) == 0 then
    return 0, 0, ''
  end
  local time, found = counted(digits(now())), {}
  for i, member in ipairs(redis.call('zrangebylex', key, '[d' .. name .. ':' .. digits(tonumber(from)), '(d' .. name .. ';', 'LIMIT', 0, count)) do
    found[i] = counted(string.sub(member, #name + 33)) .. counted(string.sub(member, #name + 3, #name + 15)) .. time
  end
  return 0, 0, table.concat(found)
end
