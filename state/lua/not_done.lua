#!lua flags=allow-oom
-- A reconciler found no trace of the call. That is believed only from a check that began `settle` after the call's
-- attempt was known dead or passed its deadline. Until then the step is checked again.
-- In:  the attempt (see lib/attempt), settle, gone (the call's process had ended before this check began),
--      delay (before the call is made again), or spent (it has no tries left)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local LONGEST_GAP = 30000
local step, run, verdict = own_step(nil)
if not step then return verdict end

if args.gone then step.dead_at = math.min(step.dead_at, step.checked_at) end
local believed_from = step.dead_at + args.settle
local believed = step.checked_at >= believed_from
record(run, {type = 'not_done', step = step.id, attempt = step.attempt, believed = believed, token = args.token})
acquit(step)
if not believed then
  delay(step, math.min(believed_from, timer_now + LONGEST_GAP))
else
  clear_doubt(step)
  step.failures = (step.failures or 0) + 1
  if args.spent then park(step, run, step.cause) else delay(step, timer_now + args.delay) end
end
wind_down(run)
return 'ok'
