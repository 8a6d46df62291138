-- The log of what people did, written by the script that does it. A member is a line of JSON, and then the
-- payload `logged`. Neighbouring actions with one `bulk` share a member.
local ACTIONS_KEPT = 10000

local function log_action(action, run_id, queue)
  local latest = redis.call('ZRANGE', key.actions, -1, -1)[1]
  local before = latest and cjson.decode(string.match(latest, '^[^\n]*')) or {serial = 0}
  local entry = {serial = before.serial + 1, time = now, action = action, run = run_id, queue = queue, count = 1,
    bulk = args.bulk}
  if args.bulk and before.bulk == args.bulk then
    redis.call('ZREM', key.actions, latest)
    entry, before.count = before, before.count + 1
  end
  redis.call('ZADD', key.actions, entry.serial, cjson.encode(entry) .. '\n' .. ARGV[args.logged])
  redis.call('ZREMRANGEBYRANK', key.actions, 0, -ACTIONS_KEPT - 1)
end
