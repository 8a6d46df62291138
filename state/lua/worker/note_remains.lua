#!lua flags=allow-oom
-- Store what an attempt has started that can still act, or that nothing of it is left. Returns whether it was stored.
local clock = require('lib.core.clock')
local remains = require('lib.steps.remains')
local steps = require('lib.steps.steps')

---@param args worker.note_remains
---@return boolean
return function(args)
  local fence = args.lease.fence
  local step = steps.load(args.lease.run, args.lease.step)
  if not step then return false end
  local is_held = step.fence == fence and step.place == 'running'
  if not is_held and (args.must_hold or step.doubted ~= fence) then return false end

  local before = step.spawned
  remains.set(step, args.remains, fence, args.holder)
  if step.spawned == before then return true end
  if not is_held and step.dead_at then step.dead_at = math.max(step.dead_at, clock.timers) end
  steps.save(step)
  return true
end
