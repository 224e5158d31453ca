#!lua flags=allow-oom
-- Drops the oldest chunks of the log, with their outcomes, events and places in the unit index.
-- Arguments: the epoch, the number of the first decision to keep, the time just after the last one
-- to go, and the index's members to drop.
local epoch, first_kept, kept_since, members = unpack(args, 1, 4)

local stored_epoch, old_first_kept, made = meta('epoch', 'first_kept', 'made')
if stored_epoch ~= epoch or first_kept <= tonumber(old_first_kept) or first_kept > tonumber(made) then return 0 end

redis.call('XTRIM', LOG, 'MINID', whole(first_kept + 1))
for page = math.floor(old_first_kept / PAGE_CELLS), math.floor(first_kept / PAGE_CELLS) - 1 do
  redis.call('HDEL', CELLS, whole(page))
end
for _, member in ipairs(members) do redis.call('ZREM', UNITS, member) end
redis.call('ZREMRANGEBYSCORE', EVENTS, 0, whole(first_kept - 1))
redis.call('HSET', META, 'first_kept', whole(first_kept), 'kept_since', whole(kept_since))
return 1
