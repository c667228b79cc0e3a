-- The entries of all jobs are in one sorted set, in which all scores are 0 and members go by their text. A job has two:
--   d<name>:<time><version><mark><id> orders a name's jobs by when they are due, and
--   i<length>:<id><time><version><mark><name> finds a job's entry by its id.
-- A time is 13 digits of milliseconds, a version 16 digits, and the mark is 1 for an entry that is stray.
-- A message of inbox.lua has such an entry too, under other letters. Its id there is its kind, and then its job's id.
local jobs, messages = { order = 'd', index = 'i' }, { order = 'n', index = 'o' }

-- This is record.HeadStart.
local headStart = 1e12

local clock
local function now()
  if not clock then
    local time = redis.call('time')
    clock = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return clock
end

local function digits(time) return string.format('%013.0f', math.max(time, 0)) end

local function counted(text) return #text .. ':' .. text end

-- Returns the time, version and mark of an entry as one text, and its name.
local function find(key, queue, id)
  local prefix = queue.index .. counted(id)
  local member = redis.call('zrangebylex', key, '[' .. prefix, '(' .. prefix .. ':', 'LIMIT', 0, 1)[1]
  if member then
    return string.sub(member, #prefix + 1, #prefix + 30), string.sub(member, #prefix + 31)
  end
end

-- Adding comes first, so that a Redis which refuses it has removed nothing.
local function move(key, queue, id, old, oldName, new, name)
  if new then
    redis.call('zadd', key, 0, queue.order .. name .. ':' .. new .. id, 0, queue.index .. counted(id) .. new .. name)
  end
  if old and (old ~= new or oldName ~= name) then
    redis.call('zrem', key, queue.order .. oldName .. ':' .. old .. id, queue.index .. counted(id) .. old .. oldName)
  end
end

-- Returns when an entry with a stored time is due.
local function dueAt(time) return time < now() - headStart / 2 and time + headStart or time end

local firstLane = { queue = jobs, lead = headStart, idFrom = 1 }
local secondLane = { queue = jobs, lead = 0, idFrom = 1 }
local messageLane = { queue = messages, lead = 0, idFrom = 2 }

-- Returns the range of a name's members in a lane that are due from one time to another.
local function range(lane, name, from, to)
  local prefix, halfway = lane.queue.order .. name .. ':', now() - headStart / 2
  if lane == firstLane then
    from, to = from - headStart, math.min(to - headStart, halfway - 1)
  else
    from = math.max(from, halfway)
  end
  return '[' .. prefix .. digits(from), '(' .. prefix .. digits(to + 1)
end

-- Returns up to count of those members, each as its time, version and mark, and its id.
local function list(key, lane, name, from, to, count)
  local low, high = range(lane, name, from, to)
  local entries = {}
  for i, member in ipairs(redis.call('zrangebylex', key, low, high, 'LIMIT', 0, count)) do
    entries[i] = { stamp = string.sub(member, #name + 3, #name + 32), id = string.sub(member, #name + 33) }
  end
  return entries
end

local ops = {}

-- argument is a version, a mark, and a wait from which any head start is taken off.
function ops.schedule(key, id, name, argument)
  local stamp, wait = string.match(argument, '(%d+) (%S+)')
  local old, oldName = find(key, jobs, id)
  local time, oldTime = now() + wait, old and tonumber(string.sub(old, 1, 13))
  if old and dueAt(oldTime) <= dueAt(time) then
    time = oldTime
  end
  move(key, jobs, id, old, oldName, digits(time) .. stamp, name)
  return 1
end

-- Without a stamp, it removes the entry.
function ops.change(key, id, version, argument)
  local old, name = find(key, jobs, id)
  if not old or string.sub(old, 14, 29) ~= version then
    return 0
  end
  local stamp, wait = string.match(argument, '(%d+) (%d+)')
  move(key, jobs, id, old, name, stamp and digits(now() + wait) .. stamp, name)
  return 1
end

-- wants has a line for each name: a count, a lease, whether retries go first, and the name.
-- For each entry it returns the mark, the name and the id.
function ops.take(key, wants, version)
  local taken = {}
  for count, lease, retriesFirst, name in string.gmatch(wants, '(%d+) (%d+) (%a+) ([^\n]+)') do
    local room = tonumber(count)
    for _, lane in ipairs(retriesFirst == 'true' and { secondLane, firstLane } or { firstLane, secondLane }) do
      for _, entry in ipairs(room > 0 and list(key, lane, name, 0, now(), room) or {}) do
        local mark = string.sub(entry.stamp, 30)
        move(key, jobs, entry.id, entry.stamp, name, digits(now() + lease) .. version .. mark, name)
        taken[#taken + 1], room = counted(mark) .. counted(name) .. counted(entry.id), room - 1
      end
    end
  end
  return 0, 0, table.concat(taken)
end

-- For each name and lane it returns the name, how many are due, how late the oldest is, and its id.
function ops.backlogs(key, most)
  if redis.call('exists', key) == 0 then -- an ACL user who has no jobs needs no commands for sorted sets
    return 0, 0, ''
  end
  local found = {}
  for _, lane in ipairs({ firstLane, secondLane, messageLane }) do
    local letter = lane.queue.order
    local member = redis.call('zrangebylex', key, '[' .. letter, '+', 'LIMIT', 0, 1)[1]
    while member and string.sub(member, 1, 1) == letter do
      local name = string.match(member, '^.([^:]*):')
      local count = math.min(redis.call('zlexcount', key, range(lane, name, 0, now())), tonumber(most))
      local oldest = list(key, lane, name, 0, now(), 1)[1]
      local late = oldest and now() - lane.lead - string.sub(oldest.stamp, 1, 13) or 0
      found[#found + 1] = counted(name) .. counted(tostring(count)) .. counted(digits(late)) .. counted(oldest and string.sub(oldest.id, lane.idFrom) or '')
      member = redis.call('zrangebylex', key, '[' .. letter .. name .. ';', '+', 'LIMIT', 0, 1)[1]
    end
  end
  return 0, 0, table.concat(found)
end

-- For up to count entries of each of a name's lanes, from a time on, it returns the id, when it is due, and the time now.
function ops.entries(key, name, from, count)
  if redis.call('exists', key) == 0 then
    return 0, 0, ''
  end
  local time, found = counted(digits(now())), {}
  for _, lane in ipairs({ firstLane, secondLane, messageLane }) do
    for _, entry in ipairs(list(key, lane, name, tonumber(from), 9e12, count)) do
      found[#found + 1] = counted(string.sub(entry.id, lane.idFrom)) .. counted(digits(string.sub(entry.stamp, 1, 13) + lane.lead)) .. time
    end
  end
  return 0, 0, table.concat(found)
end
