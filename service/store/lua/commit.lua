#!lua
-- Checks what the worker assumed, then appends one journal entry and stores what goes with it.
-- Scripts do not roll back, so nothing is written until every check has passed.
-- Arguments: see `Store.commit`, and `Writes` in messages.py.
-- Reply: nil if an assumption failed; else the time, the first new decision's number, whether to
-- take a snapshot, the entries of other workers that come before this one, and this one's time.
local epoch, position, token, strict, version, earliest, latest, new_token, body,
  chunks, cells, units, events, requests, new_arms = unpack(args, 1, 15)
local REQUEST_TTL, SMALL_BACKLOG, LARGE_BACKLOG, LARGE_ENTRY = 600000, 32768, 131072, 16384

local stored_epoch, stored_version, last_entry, last_token, next_number, last_time, old_backlog,
  snapshot_bytes, snapshot_time, first_kept, last_large = meta('epoch', 'version', 'position', 'token',
  'made', 'time', 'backlog', 'snapshot_bytes', 'snapshot_time', 'first_kept', 'last_large')
if stored_epoch ~= epoch or tonumber(stored_version) ~= version then return nil end
local now = clock()
if now < earliest or now > latest then return nil end
local missed = {}
if last_token ~= token then
  missed = not strict and entries_after(position, token, last_entry + 1)
  if not missed then return nil end
end

-- `cells` is sorted by decision: its number, the outcome expected, and the new one.
local pages, page, old, parts, copied = {}, nil, nil, nil, 0
local function close_page()
  if not page then return end
  parts[#parts + 1] = old:sub(copied + 1)
  pages[#pages + 1] = {whole(page), table.concat(parts)}
end
for at = 1, #cells, 6 + 2 * CELL_BYTES do
  local number, expected, new = struct.unpack('>I6c9c9', cells, at)
  if math.floor(number / PAGE_CELLS) ~= page then
    close_page()
    page, parts, copied = math.floor(number / PAGE_CELLS), {}, 0
    old = number >= tonumber(first_kept) and redis.call('HGET', CELLS, whole(page))
    if not old then return nil end
  end
  local offset = number % PAGE_CELLS * CELL_BYTES
  if old:sub(offset + 1, offset + CELL_BYTES) ~= expected then return nil end
  if offset > copied then parts[#parts + 1] = old:sub(copied + 1, offset) end
  parts[#parts + 1] = new
  copied = offset + CELL_BYTES
end
close_page()
for _, unit in ipairs(units) do
  if unit[3] and latest_of(unit[1], '\255') ~= unit[3] then return nil end
end
for _, event in ipairs(events) do
  if redis.call('ZSCORE', EVENTS, event[1]) then return nil end
end
for i = 1, #requests do
  if redis.call('EXISTS', KEYS[FIXED_KEYS + i]) == 1 then return nil end
end

local first = tonumber(next_number)
if body == '' then return {now, first, 0, missed, 0} end
-- The log is searched by time, so time never runs backwards in it.
local time, made = math.max(now, tonumber(last_time)), first
for _, chunk in ipairs(chunks) do
  made = made + chunk[1]
  redis.call('XADD', LOG, whole(made) .. '-0', 'c', struct.pack('<i8', time) .. chunk[2])
end
-- Pages are made with their decisions, so that feedback needs next to no new memory.
for new = math.ceil(first / PAGE_CELLS), math.ceil(made / PAGE_CELLS) - 1 do
  redis.call('HSET', CELLS, whole(new), string.rep('\0', PAGE_CELLS * CELL_BYTES))
end
for _, changed in ipairs(pages) do redis.call('HSET', CELLS, changed[1], changed[2]) end
for _, unit in ipairs(units) do
  redis.call('ZADD', UNITS, 0, unit[1] .. struct.pack('>I6I6', time, first + unit[2]))
end
for _, event in ipairs(events) do redis.call('ZADD', EVENTS, event[2], event[1]) end
for i, request in ipairs(requests) do
  local number = request[2] + (request[3] and first or 0)
  redis.call('SET', KEYS[FIXED_KEYS + i], struct.pack('>I6', number) .. request[1], 'PX', REQUEST_TTL)
end
if new_arms then
  redis.call('HINCRBY', META, 'version', 1)
  for _, arm in ipairs(new_arms) do redis.call('HSET', ARMS, arm[1], arm[2]) end
end

local head = whole(last_entry + 1)
redis.call('XADD', JOURNAL, head .. '-0', 'e', new_token .. struct.pack('<i8i8', time, first) .. body)
-- Readers must know where large entries may be without fetching them. Format 1 did not say.
if #body > LARGE_ENTRY or not last_large then redis.call('HSET', META, 'last_large', head) end
-- A snapshot is due once the journal outweighs it, but not at every commit of a busy experiment.
local backlog, size, taken = old_backlog + #body + 64, tonumber(snapshot_bytes), tonumber(snapshot_time)
local due = backlog > SMALL_BACKLOG + size and (time - taken > 1000 or backlog > LARGE_BACKLOG + 4 * size)
redis.call('HSET', META, 'format', FORMAT, 'position', head, 'token', new_token, 'made', whole(made),
  'time', whole(time), 'backlog', due and 0 or whole(backlog), 'snapshot_time', whole(due and time or taken))
return {now, first, due and 1 or 0, missed, time}
