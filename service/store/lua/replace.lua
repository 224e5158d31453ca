#!lua flags=allow-oom
-- Creates, resets or restores an experiment: whatever it held goes, and a new epoch begins.
-- Arguments: the epoch ('' for none) and version expected; a secret for an experiment
-- that has none, the new epoch, version and first token, the arms, and for a restore the figures of its log.
-- ARGV[2]: the snapshot. For a restore, further KEYS take the places of those from LOG on.
-- Reply: 1, or nil if the experiment, or what was staged, is not as expected.
local epoch, version, secret, new_epoch, new_version, token, arms, staged = unpack(args, 1, 8)
local made, first_kept, time, kept_since, chunks = unpack(staged or {0, 0, 0, 0})

local old_epoch, old_version, old_secret = meta('epoch', 'version', 'secret')
if (old_epoch or '') ~= epoch or (old_epoch and tonumber(old_version) ~= version) then return nil end
if staged and redis.call('XLEN', KEYS[FIXED_KEYS + 1]) ~= chunks then return nil end

redis.call('UNLINK', unpack(KEYS, 1, FIXED_KEYS))
for i, key in ipairs(staged and {LOG, CELLS, UNITS, EVENTS, ARMS, ITEMS} or {}) do
  if redis.call('PERSIST', KEYS[FIXED_KEYS + i]) == 1 then redis.call('RENAME', KEYS[FIXED_KEYS + i], key) end
end
redis.call('HSET', META, 'format', FORMAT, 'secret', not staged and old_secret or secret,
  'epoch', new_epoch, 'version', new_version, 'position', 1, 'token', token, 'made', whole(made),
  'first_kept', whole(first_kept), 'time', whole(time), 'backlog', 0, 'snapshot_position', 1,
  'snapshot_token', token, 'snapshot_bytes', #ARGV[2], 'snapshot_time', 0, 'last_large', 0,
  'kept_since', whole(kept_since))
redis.call('SET', SNAPSHOT, ARGV[2])
redis.call('XADD', JOURNAL, '1-0', 'e', token)
for _, arm in ipairs(arms) do redis.call('HSET', ARMS, arm[1], arm[2]) end
return 1
