#!lua flags=allow-oom
-- One stage of a step to a new format.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local writes = require('lib.sessions.writes')

---@param args lifecycle.migrate
---@return Migration
return function(args)
  local is_unchanged = not args.session or journal.head(args.session) == args.head
  if args.stage == 'begin' then
    meta.stamp()
    redis.call('HSET', keys.meta(), 'newest', args.format)
  elseif args.session and is_unchanged then
    writes.apply(args.page or {})
    redis.call('HSET', keys.about(args.session), 'needs', args.format)
  elseif args.stage == 'finish' then
    redis.call('HSET', keys.meta(), 'format', args.format)
  end
  return replies.Migration({
    format = redis.call('HGET', keys.meta(), 'format') or keys.FORMAT,
    is_unchanged = is_unchanged,
  })
end
