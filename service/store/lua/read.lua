#!lua flags=no-writes
-- Brings a worker up to date, and looks up what its next commit depends on.
-- Arguments: the worker's epoch, position and token; about how many bytes of entries it takes;
-- decision numbers in order; units, each a digest and a bound; event digests.
-- Reply: the time; the meta fields, and how many parts of items go with a snapshot to fetch; then,
-- if the experiment exists, a snapshot (or '' if the
-- worker needs none, or nil if it must fetch it apart) and journal entries; then, if those bring it
-- up to date, chunks, pages, and the answers for units, events and requests.
local epoch, position, token, room, numbers, units, events = unpack(args, 1, 7)
local SMALL, ENTRIES_AT_ONCE = 65536, 32

local meta_fields = {meta('format', 'secret', 'epoch', 'token', 'snapshot_position', 'snapshot_token',
  'first_kept', 'position', 'snapshot_bytes', 'last_large')}
local format, _, stored_epoch, last_token, snapshot_position, snapshot_token, _, head, snapshot_bytes,
  last_large = unpack(meta_fields)
meta_fields[11] = 0
if not stored_epoch or tonumber(format) > FORMAT then return {clock(), meta_fields} end
head, last_large = tonumber(head), tonumber(last_large or head)

-- As `entries_after`, until the room is used up. With little room, no large entry is even looked at.
local function page_after(at, at_token)
  if at_token == last_token or (room <= SMALL and at <= last_large) then return {} end
  local entries = entries_after(at, at_token, 1)
  while entries and at + #entries < head and room > 0 do
    local from = at + #entries + 1
    local count = from <= last_large and 1 or ENTRIES_AT_ONCE
    local found = redis.call('XRANGE', JOURNAL, whole(from), '+', 'COUNT', count)
    assert(found[1], 'the journal ends before its head')
    for _, entry in ipairs(found) do
      entries[#entries + 1], room = entry[2][2], room - #entry[2][2]
    end
  end
  return entries
end

local snapshot, entries = '', stored_epoch == epoch and page_after(position, token)
if not entries then
  meta_fields[11] = redis.call('XLEN', ITEMS)
  if tonumber(snapshot_bytes) > SMALL or meta_fields[11] > 0 then return {clock(), meta_fields, false, {}} end
  room, token = math.min(room, SMALL), snapshot_token
  snapshot, entries = redis.call('GET', SNAPSHOT), page_after(tonumber(snapshot_position), token)
end
if (entries[1] and entries[#entries]:sub(1, 8) or token) ~= last_token then
  return {clock(), meta_fields, snapshot, entries}
end

local chunks, pages, seen, reached = {}, {}, {}, 0
local function fetch(number)
  local found = redis.call('XRANGE', LOG, whole(number + 1), '+', 'COUNT', 1)[1]
  if not found or seen[found[1]] then return end
  local chunk = found[2][2]
  local after = tonumber(found[1]:match('%d+'))
  local first = after - struct.unpack('<I2', chunk, #chunk - 1)
  seen[found[1]], reached = true, after
  chunks[#chunks + 1] = {after, chunk}
  for page = math.floor(first / PAGE_CELLS), math.floor((after - 1) / PAGE_CELLS) do
    if not seen[page] then
      seen[page] = true
      pages[#pages + 1] = {page, redis.call('HGET', CELLS, whole(page))}
    end
  end
end

for _, number in ipairs(numbers) do
  if number >= reached then fetch(number) end
end
local members, counted, requests = {}, {}, {}
for i, unit in ipairs(units) do
  members[i] = latest_of(unit[1], unit[2])
  if members[i] ~= '' then fetch((struct.unpack('>I6', members[i], #members[i] - 5))) end
end
for i, event in ipairs(events) do counted[i] = redis.call('ZSCORE', EVENTS, event) and 1 or 0 end
for i = 1, #KEYS - FIXED_KEYS do
  requests[i] = redis.call('GET', KEYS[FIXED_KEYS + i])
  if requests[i] then fetch((struct.unpack('>I6', requests[i]))) end
end
return {clock(), meta_fields, snapshot, entries, chunks, pages, members, counted, requests}
