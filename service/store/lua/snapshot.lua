#!lua flags=allow-oom
-- Stores the state as of one journal entry, and drops the entries that nobody should still need.
-- Arguments: the epoch, and that entry's position and token. ARGV[2]: the snapshot.
local epoch, position, token = unpack(args, 1, 3)
local RECENT_ENTRIES = 8

local stored_epoch, old_position, held, held_until =
  meta('epoch', 'snapshot_position', 'held', 'held_until')
if stored_epoch ~= epoch or position <= tonumber(old_position) then return 0 end
local entry = redis.call('XRANGE', JOURNAL, whole(position), whole(position))[1]
if not entry or entry[2][2]:sub(1, 8) ~= token then return 0 end

redis.call('SET', SNAPSHOT, ARGV[2])
redis.call('HSET', META, 'format', FORMAT, 'snapshot_position', whole(position), 'snapshot_token', token,
  'snapshot_bytes', #ARGV[2])
-- A worker that is a little behind catches up from the entries, which is cheaper than a reload.
local kept = math.min(old_position, position - RECENT_ENTRIES)
if held and clock() < tonumber(held_until) then kept = math.min(kept, held) end
redis.call('XTRIM', JOURNAL, 'MINID', whole(math.max(kept, 0)))
return 1
