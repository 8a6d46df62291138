#!lua flags=allow-oom
-- Store more of an attempt's live deltas, and the end of its output.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param args worker.stream
---@return number
return function(args)
  local step = steps.held_by(args.lease)
  if not step then return 0 end
  if args.output then steps.set_payload(step, 'output', values.keep(step.session, args.output)) end
  if #args.batches == 0 then return 0 end
  local ref = steps.ref(step)
  if redis.call('LLEN', keys.deltas(ref)) == args.offset then
    for _, batch in ipairs(args.batches) do
      redis.call('RPUSH', keys.deltas(ref), call.payload(batch))
    end
  end
  if step.streams then return channels.tell(keys.live(step.session), call.payload(args.shown)) end
  step.streams = true
  steps.save(step)
  redis.call('HSET', keys.streaming(step.session), ref, step.intent)
  return channels.tell(keys.live(step.session), '')
end
