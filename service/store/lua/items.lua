#!lua flags=no-writes
-- Reads some parts of a catalogue's items. See format/item_parts.py.
-- Arguments: the epoch; the id and token of the last part that the reader has, or two empty
-- strings; the id of the last part that it wants; how many to read.
-- Reply: nil if the epoch has ended, or the reader's last part is gone. Else the `swept` of the
-- latest snapshot, and the next parts, each as its id and its bytes.
local epoch, last, token, wanted, count = unpack(args, 1, 5)

local stored_epoch, swept = meta('epoch', 'swept')
if stored_epoch ~= epoch then return nil end
if last ~= '' then
  local found = redis.call('XRANGE', ITEMS, last, last)[1]
  if not found or found[2][2]:sub(1, 8) ~= token then return nil end
end
local parts = redis.call('XRANGE', ITEMS, last == '' and '-' or '(' .. last, wanted, 'COUNT', count)
for i, part in ipairs(parts) do parts[i] = {part[1], part[2][2]} end
return {tonumber(swept or 0), parts}
