#!lua flags=allow-oom
-- Ask whether an attempt still holds its step, and if so store the end of its output, or more of its live deltas.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param args worker.output
---@return boolean
return function(args)
  local step = steps.held_by(args.lease)
  if not step then return false end
  if args.output then steps.set_payload(step, 'output', values.keep(step.session, args.output)) end
  local ref = steps.ref(step)
  if args.deltas and redis.call('LLEN', keys.deltas(ref)) == args.offset then
    redis.call('RPUSH', keys.deltas(ref), call.payload(args.deltas))
    if not step.streams then
      step.streams = true
      steps.save(step)
      redis.call('HSET', keys.streaming(step.session), ref, step.intent)
    end
    channels.announce(keys.live(step.session))
  end
  return true
end
