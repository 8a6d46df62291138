#!lua flags=allow-oom
-- Close a queue to claims, or open it again. Running steps finish, and new ones are still queued.
local actions = require('lib.core.actions')
local channels = require('lib.core.channels')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local shared = require('lib.partitions.shared')

---@param args operator.pause
---@return 'ok'|'missing'|'nothing'
return function(args)
  if redis.call('EXISTS', keys.sent(args.token)) == 1 then return 'ok' end
  local origin, is_paused = jobs.origin(args.queue), meta.is_listed_as_paused(args.queue) or false
  -- A misspelt name would pause nothing, and look as if it had.
  if not (is_paused or args.is_known) and redis.call('SISMEMBER', keys.queues(), keys.queue(origin)) == 0 then
    return 'missing'
  end
  if is_paused == args.paused then return 'nothing' end

  local paused = meta.paused or ','
  local first, last = string.find(paused, ',' .. args.queue .. ',', 1, true)
  paused = first and string.sub(paused, 1, first) .. string.sub(paused, last + 1) or paused .. args.queue .. ','
  redis.call('HSET', keys.meta(), 'paused', paused)
  redis.call('SET', keys.sent(args.token), 1, 'EX', 600)
  channels.announce(keys.wake(origin))
  shared.changed()
  actions.log(args.note, args.paused and 'pause' or 'resume', nil, args.queue)
  return 'ok'
end
