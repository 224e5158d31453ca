#!lua flags=allow-oom
-- Stores the state as of one journal entry, and drops the entries that nobody should still need.
-- Arguments: the epoch, and that entry's position and token; for a catalogue, the fields of a
-- `NewParts` (see format/item_parts.py). ARGV[2]: the snapshot.
-- Reply: 1 if it was stored, else 0.
local epoch, position, token, base, swept, first_needed, parts = unpack(args, 1, 7)
local RECENT_ENTRIES = 8

local stored_epoch, old_position, old_token, held, held_until =
  meta('epoch', 'snapshot_position', 'snapshot_token', 'held', 'held_until')
if stored_epoch ~= epoch or position <= tonumber(old_position) then return 0 end
local entry = redis.call('XRANGE', JOURNAL, whole(position), whole(position))[1]
if not entry or entry[2][2]:sub(1, 8) ~= token then return 0 end

if parts then
  -- They hold what has changed since one snapshot, and so can follow no other.
  if base ~= old_token then return 0 end
  for i, part in ipairs(parts) do redis.call('XADD', ITEMS, whole(swept) .. '-' .. i, 'p', part) end
  redis.call('XTRIM', ITEMS, 'MINID', whole(first_needed))
  redis.call('HSET', META, 'swept', whole(swept))
end
redis.call('SET', SNAPSHOT, ARGV[2])
redis.call('HSET', META, 'format', FORMAT, 'snapshot_position', whole(position), 'snapshot_token', token,
  'snapshot_bytes', #ARGV[2])
-- A worker that is a little behind catches up from the entries, which is cheaper than a reload.
local kept = math.min(old_position, position - RECENT_ENTRIES)
if held and clock() < tonumber(held_until) then kept = math.min(kept, held) end
redis.call('XTRIM', JOURNAL, 'MINID', whole(math.max(kept, 0)))
return 1
