#!lua flags=allow-oom
-- Deletes an experiment. Its secret stays a while, to tell its old decision ids from made-up ones.
-- Arguments: how long the secret stays.
local epoch, format, secret = meta('epoch', 'format', 'secret')
if not epoch then return end
redis.call('UNLINK', unpack(KEYS, 1, FIXED_KEYS))
redis.call('HSET', META, 'format', format, 'secret', secret)
redis.call('PEXPIRE', META, whole(args[1]))
