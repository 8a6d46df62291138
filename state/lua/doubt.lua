#!lua flags=allow-oom
-- End an attempt of a `never` tool that may or may not have taken effect, or the last attempt to find that out.
-- In:  the attempt (see lib/attempt), cause, error; optional output
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step(nil, args.error)
if not step then return verdict end

abort(step, run)
step.cut = true
if step.mode then give_up(step, run) else doubt(step, run) end
wind_down(run)
return 'ok'
