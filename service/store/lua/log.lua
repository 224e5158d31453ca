#!lua flags=no-writes
-- Reads a part of the log with its outcomes, as of one moment.
-- Arguments: the epoch, a decision number to start at, and how many chunks to read at most.
-- Reply: nil if the epoch has changed; else the time, the chunks, their pages, and the number and
-- time from which the log is whole.
local epoch, number, count = unpack(args, 1, 3)
local stored_epoch, first_kept, kept_since = meta('epoch', 'first_kept', 'kept_since')
if stored_epoch ~= epoch then return nil end

local chunks, pages = {}, {}
for i, found in ipairs(redis.call('XRANGE', LOG, whole(number + 1), '+', 'COUNT', count)) do
  chunks[i] = {tonumber(found[1]:match('%d+')), found[2][2]}
end
if chunks[1] then
  local first = chunks[1][1] - struct.unpack('<I2', chunks[1][2], #chunks[1][2] - 1)
  for page = math.floor(first / PAGE_CELLS), math.floor((chunks[#chunks][1] - 1) / PAGE_CELLS) do
    pages[#pages + 1] = {page, redis.call('HGET', CELLS, whole(page))}
  end
end
return {clock(), chunks, pages, tonumber(first_kept), tonumber(kept_since or 0)}
