#!lua flags=allow-oom
-- Drop the users of a seed that were found to be gone, unless they have been listed again. Returns some that are left.
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')

local PAGE, REVIEW_AFTER = 20, 3600000

---@param args workspaces.review_seed
---@return SeedReview
return function(args)
  local users, head = keys.seed_users(args.seed), journal.head(args.seed)
  for user, listed in pairs(args.gone) do
    if redis.call('ZSCORE', users, user) == listed then redis.call('ZREM', users, user) end
  end
  if head == '' then
    redis.call('ZREM', keys.seeds(), args.seed)
  elseif redis.call('EXISTS', users) == 1 then
    redis.call('ZADD', keys.seeds(), clock.timers + REVIEW_AFTER, args.seed)
  end
  return replies.SeedReview({
    is_unused = head ~= '' and redis.call('EXISTS', users) == 0,
    head = head,
    mark = redis.call('HGET', keys.about(args.seed), 'forked') or '',
    users = redis.call('ZRANGEBYSCORE', users, '-inf', clock.timers, 'WITHSCORES', 'LIMIT', 0, PAGE),
  })
end
