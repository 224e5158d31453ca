-- Put before every script that works on one experiment, after its first line.
-- KEYS: `Keys.all`, then any request keys. ARGV[1]: one MessagePack array. Times are in ms.
-- ARGV[3], which only tests send, is the time.
local META, SNAPSHOT, JOURNAL, LOG, CELLS, UNITS, EVENTS, ARMS, ITEMS = unpack(KEYS, 1, 9)
local FORMAT, FIXED_KEYS, PAGE_CELLS, CELL_BYTES = 2, 9, 56, 9
local args = cmsgpack.unpack(ARGV[1])

-- Lua would print a large number with only 14 digits.
local function whole(number) return string.format('%d', number) end

-- These fields of the experiment's hash; false for one that is missing.
local function meta(...) return unpack(redis.call('HMGET', META, ...)) end

local function clock()
  if ARGV[3] then return tonumber(ARGV[3]) end
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- The journal's entries after the one with this number and token, among `count` from it on. Nil if
-- it holds no such entry: it was trimmed, or a failover lost it and the number went to another.
local function entries_after(position, token, count)
  local found = redis.call('XRANGE', JOURNAL, whole(position), '+', 'COUNT', whole(count))
  if not found[1] or found[1][2][2]:sub(1, 8) ~= token then return nil end
  local entries = {}
  for i = 2, #found do entries[i - 1] = found[i][2][2] end
  return entries
end

-- A unit's latest member of the index that sorts before `digest .. before`, or ''.
local function latest_of(digest, before)
  local last = redis.call('ZREVRANGEBYLEX', UNITS, '(' .. digest .. before, '[' .. digest, 'LIMIT', 0, 1)
  return last[1] or ''
end
